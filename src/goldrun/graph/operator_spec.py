"""Define OperatorSpec, the format-neutral description of an operator that analyses read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple


class Category(Enum):
    """Classify an operator by its behaviour on extreme values."""

    DATA_MOVEMENT = auto()
    COMPARISON = auto()
    LOGICAL = auto()
    SELECTION = auto()  # returns one of its values, their magnitude, a bound or an index
    CONVERSION = auto()  # casts, rounds, or takes a remainder
    ARITHMETIC = auto()
    SATURATING = auto()  # has a limit at one infinity or at both
    NORMALIZATION = auto()
    INTERPOLATION = auto()
    OTHER = auto()
    UNKNOWN = auto()


# The results of these categories have no rounding error, however large the values are.
EXACT_CATEGORIES = (
    Category.DATA_MOVEMENT,
    Category.COMPARISON,
    Category.LOGICAL,
    Category.SELECTION,
    Category.CONVERSION,
)


class Function(Enum):
    """Identify the operators that an analysis recognizes individually.

    The alphabetical order of the names decides the order of the values in `domain-ends` cases.
    """

    ABS = auto()
    ACOS = auto()
    ACOSH = auto()
    ADD = auto()
    ADD_N = auto()
    ASIN = auto()
    ATANH = auto()
    BIT_SHIFT = auto()
    CAST = auto()
    CAST_LIKE = auto()
    CEIL = auto()
    CONCAT = auto()
    CONVOLUTION = auto()
    CUMULATIVE_SUM = auto()
    DENSIFY = auto()
    DEQUANTIZE = auto()
    DIVIDE = auto()
    DROPOUT = auto()
    EQUALITY_COMPARISON = auto()
    EXPAND = auto()
    FOURIER_TRANSFORM = auto()
    GATHER = auto()
    GROUP_QUERY_ATTENTION = auto()
    IDENTITY = auto()
    IF = auto()
    IS_INF = auto()
    IS_NAN = auto()
    LOG = auto()
    LOOP = auto()
    MATMUL = auto()
    MAXIMUM = auto()
    MODULO = auto()
    MULTIPLY = auto()
    NEGATE = auto()
    NOT = auto()
    ORDER_COMPARISON = auto()
    PAD = auto()
    POWER = auto()
    QUANTIZE = auto()
    RANGE = auto()
    RECIPROCAL = auto()
    RESHAPE = auto()
    ROTARY_EMBEDDING = auto()
    ROUND = auto()
    RSQRT = auto()
    SCATTER_ELEMENTS = auto()
    SELECT = auto()
    SHAPE = auto()
    SIZE = auto()
    SLICE = auto()
    SOFTMAX = auto()
    SPLIT = auto()
    SQRT = auto()
    SQUEEZE = auto()
    SUBTRACT = auto()
    TRANSPOSE = auto()
    UNIQUE = auto()
    UNSQUEEZE = auto()


class Trait(Enum):
    """List the properties that an operator of any category may have."""

    # Data flow
    FORWARDS_FIRST = auto()  # the values of operand 0 reach the result, in another layout
    FORWARDS_ALL = auto()  # the values of every operand reach the result
    BRANCHING = auto()  # a scalar condition chooses between two computations
    RANDOM = auto()
    STATEFUL = auto()  # uses a resource that persists between calls
    QDQ = auto()  # states the quantization of the adjacent operator, and is extracted with it
    ONLY_DATA_OPERANDS = auto()  # any integer is legal in every operand

    # Edge cases
    COMMON = auto()  # so widely used that the reference needs no secondary reference
    LINEAR = auto()  # no value takes a separate code path
    MAGNIFYING = auto()  # a small input gives a large result, or is comparable to an epsilon
    CENTERING = auto()  # subtracts a mean or a maximum, or should
    MINIMIZING = auto()  # a kernel may initialize a minimum with zero instead of infinity
    REDUCES_TO_MAX = auto()
    REDUCES_TO_MIN = auto()
    MASKING = auto()  # must not propagate the values that it masks
    ROUNDS_TO_INTEGER = auto()
    ATTRIBUTE_THRESHOLDS = auto()  # its float attributes are thresholds
    OPERAND_THRESHOLDS = auto()  # its constant operands are thresholds
    ACCUMULATING = auto()  # sums along an axis
    CANNOT_OVERFLOW = auto()  # on integers
    NEGATIVE_INDICES = auto()  # count from the end of the axis
    WINDOWED = auto()
    DEFINED_ON_EMPTY = auto()  # an empty tensor is legal, and takes a separate code path
    UNDEFINED_ON_EMPTY = auto()
    UNDEFINED_ON_TIES = auto()  # on equal scores, or on the scale of an all-zero tensor
    UNDEFINED_COORDINATE_ROUNDING = auto()

    # Rounding noise
    NON_NEGATIVE = auto()
    DISCONTINUOUS = auto()  # from floats to floats
    FIXED_POINT = auto()  # its kernels for quantized tensors may differ by one step


class Rounding(Enum):
    """Classify the rounding differences between an operator's correct kernels."""

    EXACT = auto()
    SHAPE = auto()  # exact, and independent of the values
    LOOKUP = auto()  # exact; a constant float table makes the result real-valued data
    DEQUANTIZATION = auto()  # exact; a constant operand makes the result real-valued data
    ADDITION = auto()
    PRODUCT = auto()
    DIVISION = auto()
    SUM = auto()  # the terms of operand 0 may be added in any order
    SUM_OF_OPERANDS = auto()  # the terms of every operand may be added in any order
    REDUCTION = auto()  # a sum whose error grows with the number of terms
    NORMALIZATION = auto()
    CONTRACTION = auto()  # a sum of products, which a tensor core computes from rounded operands
    RECURRENCE = auto()  # a contraction, then a saturating function
    TREE_ENSEMBLE = auto()  # exact comparisons with thresholds, then a sum
    RELATIVE = auto()  # an approximation with a relative error
    SOFTMAX = auto()
    ABSOLUTE = auto()  # an approximation with an absolute error
    ABSOLUTE_EXCEPT_NEAR_ZERO = auto()
    GATED = auto()  # the input times a saturating function of it
    RESCALING = auto()  # an integer kernel that rescales in floats; operand 1 is a scale
    UNKNOWN = auto()  # gets no noise


class OperandRole(Enum):
    """Classify an operand. `related_index` and `axis` are fields of its `OperandSpec`."""

    UNSPECIFIED = auto()
    INTEGER_DATA = auto()
    INDICES = auto()  # along `axis` of the operand `related_index`
    GATHER_TUPLES = auto()  # the last axis holds one index for each leading axis of operand 0
    SCATTER_TUPLES = auto()  # the same, and no tuple may be repeated
    CLASS_INDICES = auto()  # below the scalar operand `related_index`
    SEGMENT_IDS = auto()  # below the scalar operand `related_index`
    RESULT_INDICES = auto()  # into the shape that the operand `related_index` holds
    MASK = auto()
    LENGTHS = auto()  # of the sequences along `axis` of operand 0
    BOXES = auto()
    INITIAL_STATE = auto()  # the output `related_index` is the final state
    TRAINING_MODE = auto()  # if true, the operator is random
    ZERO_POINT = auto()  # of weights
    COUNT = auto()  # a count or an offset in `count_range`
    TOP_K = auto()
    AXES = auto()
    SQUEEZE_AXES = auto()
    PERMUTATION = auto()
    NEW_SHAPE = auto()
    BROADCAST_SHAPE = auto()
    RESULT_SHAPE = auto()
    SPLIT_SIZES = auto()
    RESIZE_SCALES = auto()
    RESIZE_SIZES = auto()


POSITIVE_DOMAIN = (0.5, 2.0)


@dataclass(frozen=True)
class OperandSpec:
    """Describe the role and the legal values of one operand."""

    role: OperandRole = OperandRole.UNSPECIFIED
    related_index: int = 0
    axis: int = 0  # unless an attribute of the node states it
    count_range: tuple[int, int] = (0, 0)
    domain: tuple[float, float] | None = None  # an interval well inside the legal values
    domain_ends: tuple[float, ...] = ()  # legal values at the ends of the domain
    edge_values: Mapping[str, int] = field(default_factory=dict)  # by edge-case name


class IndexOutput(NamedTuple):
    """Describe the output that holds the indices which an operator selects by comparing values."""

    output_index: int
    is_ranked: bool = True
    has_tuples: bool = False  # the last axis holds the components of one index


type Tag = Category | Function | Rounding | Trait

_UNSPECIFIED_OPERAND = OperandSpec()
_FIELD_BY_TAG_TYPE = {Category: "category", Function: "function", Rounding: "rounding"}


@dataclass(frozen=True, eq=False)
class OperatorSpec:
    """Describe an operator for input inference, edge cases, noise and extraction."""

    category: Category = Category.OTHER
    function: Function | None = None
    rounding: Rounding = Rounding.EXACT
    traits: frozenset[Trait] = frozenset()
    operands: Mapping[int, OperandSpec] = field(default_factory=dict)
    data_index: int = 0  # of the operand whose dtype the operator computes in
    first_argument_index: int | None = None  # from here on, even float operands are arguments
    # By operand index, weights first: the axis that corresponds to the channels of the result.
    feature_axes: Mapping[int, int] = field(default_factory=dict)
    breakpoints: tuple[float, ...] = ()  # the inputs at which its formula changes
    index_output: IndexOutput | None = None

    def matches(self, *tags: Tag) -> bool:
        """Return whether any of `tags` is its category, function or rounding, or a trait of it."""
        return not self._tags.isdisjoint(tags)

    def get_operand(self, index: int) -> OperandSpec:
        """Return the spec of the operand at `index`, whose role may be `UNSPECIFIED`."""
        return self.operands.get(index, _UNSPECIFIED_OPERAND)

    def derive(self, *tags: Tag, without: Collection[Trait] = (), **changes: Any) -> OperatorSpec:
        """Return a copy that has `tags` and the field values in `changes`, and lacks `without`."""
        traits = set(self.traits).difference(without)
        for tag in tags:
            if isinstance(tag, Trait):
                traits.add(tag)
            else:
                changes[_FIELD_BY_TAG_TYPE[type(tag)]] = tag
        return replace(self, traits=frozenset(traits), **changes)

    @cached_property
    def _tags(self) -> frozenset[Tag | None]:
        """Return the category, function, rounding and traits as one set."""
        return frozenset({self.category, self.function, self.rounding, *self.traits})


# The spec of an operator that its format's table does not list.
UNKNOWN = OperatorSpec(Category.UNKNOWN, rounding=Rounding.UNKNOWN)


def define_operator(*tags: Tag, **fields: Any) -> OperatorSpec:
    """Return a spec with `tags` and `fields`. The defaults are `OTHER` and `EXACT`."""
    return OperatorSpec().derive(*tags, **fields)


def build_table(*rows: tuple[str, OperatorSpec]) -> dict[str, OperatorSpec]:
    """Return the specs by operator name, from rows of space-separated names and their spec."""
    table = {}
    for names, spec in rows:
        for name in names.split():
            if name in table:
                raise ValueError(f"operator '{name}' is listed twice")
            table[name] = spec
    return table
