"""Define the specs of the operators that several formats share, with operands in ONNX's order.

A format's table maps its operator names to these, and calls `derive` where its operator differs.
"""

from goldrun.graph.operator_spec import (
    POSITIVE_DOMAIN,
    Category,
    Function,
    IndexOutput,
    OperandRole,
    OperandSpec,
    Rounding,
    Trait,
    define_operator,
)


def define_count(low: int, high: int, edge_values: dict[str, int] | None = None) -> OperandSpec:
    """Return the spec of a count or an offset whose usual values are `low` to `high`."""
    return OperandSpec(OperandRole.COUNT, count_range=(low, high), edge_values=edge_values or {})


AXES = OperandSpec(OperandRole.AXES, edge_values={"axis-negative": -1})
_DIVISOR = OperandSpec(domain=POSITIVE_DOMAIN, domain_ends=(-3, 2, -1, 7, 1, -2))

# fmt: off
# Data movement
MOVE = define_operator(Category.DATA_MOVEMENT)
VIEW = MOVE.derive(Trait.FORWARDS_FIRST)
RESHAPE = VIEW.derive(
    Function.RESHAPE, Trait.COMMON, operands={1: OperandSpec(OperandRole.NEW_SHAPE)})
SQUEEZE = VIEW.derive(
    Function.SQUEEZE, Trait.COMMON, operands={1: OperandSpec(OperandRole.SQUEEZE_AXES)})
UNSQUEEZE = VIEW.derive(Function.UNSQUEEZE, Trait.COMMON, operands={1: AXES})
TRANSPOSE = VIEW.derive(
    Function.TRANSPOSE, Trait.COMMON, operands={1: OperandSpec(OperandRole.PERMUTATION)})
EXPAND = VIEW.derive(
    Function.EXPAND, Trait.DEFINED_ON_EMPTY, operands={1: OperandSpec(OperandRole.BROADCAST_SHAPE)})
TILE = VIEW.derive(
    Trait.DEFINED_ON_EMPTY, operands={1: define_count(1, 3, {"repeats-0": 0, "repeats-1": 1})})
SLICE = VIEW.derive(Function.SLICE, Trait.DEFINED_ON_EMPTY, operands={
    1: define_count(
        0, 0, {"start-negative": -2, "start-before-axis": -1000, "start-past-axis": 1000}),
    2: define_count(1, 4, {"end-negative": -1, "end-past-axis": 2**31 - 1, "end-0": 0}),
    3: OperandSpec(OperandRole.AXES),
    4: define_count(1, 2, {"step-negative": -1, "step-past-axis": 1000}),
})
PAD = VIEW.derive(Function.PAD, Trait.DEFINED_ON_EMPTY, first_argument_index=1, operands={
    1: define_count(0, 2, {"pads-negative": -1, "pads-0": 0, "pads-wide": 7}),
    3: OperandSpec(OperandRole.AXES),
})
SPLIT = VIEW.derive(
    Function.SPLIT, Trait.DEFINED_ON_EMPTY, operands={1: OperandSpec(OperandRole.SPLIT_SIZES)})
CONCAT = MOVE.derive(
    Function.CONCAT, Trait.FORWARDS_ALL, Trait.COMMON, Trait.DEFINED_ON_EMPTY,
    Trait.ONLY_DATA_OPERANDS)
GATHER = VIEW.derive(
    Function.GATHER, Rounding.LOOKUP, Trait.DEFINED_ON_EMPTY, Trait.NEGATIVE_INDICES,
    operands={1: OperandSpec(OperandRole.INDICES)}, feature_axes={0: -1})
GATHER_ND = VIEW.derive(
    Rounding.LOOKUP, Trait.DEFINED_ON_EMPTY, Trait.NEGATIVE_INDICES,
    operands={1: OperandSpec(OperandRole.GATHER_TUPLES)})
SCATTER = define_operator(
    Rounding.SUM_OF_OPERANDS, Trait.LINEAR, Trait.MINIMIZING, Trait.DEFINED_ON_EMPTY,
    Trait.CANNOT_OVERFLOW)
SELECT = MOVE.derive(
    Function.SELECT, Trait.BRANCHING, Trait.MASKING, Trait.DEFINED_ON_EMPTY,
    Trait.ONLY_DATA_OPERANDS, data_index=1)
SHAPE = MOVE.derive(Function.SHAPE, Rounding.SHAPE, Trait.COMMON)

# Tensor creation
FILL = define_operator(
    first_argument_index=0, operands={0: define_count(2, 4, {"shape-0": 0, "shape-1": 1})})
RANGE = define_operator(Function.RANGE, first_argument_index=0, operands={
    0: define_count(0, 2, {"start-negative": -5}),
    1: define_count(6, 12, {"limit-0": 0}),
    2: define_count(1, 2, {"step-negative": -1, "step-5": 5}),
})
ONE_HOT = define_operator(Trait.NEGATIVE_INDICES, first_argument_index=1, operands={
    0: OperandSpec(OperandRole.CLASS_INDICES, related_index=1),
    1: define_count(3, 8),
})
RANDOM = define_operator(Trait.RANDOM)

# Comparison and logic
EQUAL = define_operator(Category.COMPARISON, Function.EQUALITY_COMPARISON, Trait.ONLY_DATA_OPERANDS)
LESS = EQUAL.derive(Function.ORDER_COMPARISON)
NOT = define_operator(Category.LOGICAL, Function.NOT)
OR = define_operator(Category.LOGICAL, Trait.ONLY_DATA_OPERANDS)
AND = OR.derive(Trait.FORWARDS_ALL)
IF = define_operator(Category.LOGICAL, Function.IF, Trait.BRANCHING)

# Selection
SELECTION = define_operator(Category.SELECTION)
ABS = SELECTION.derive(Function.ABS)
NEGATE = SELECTION.derive(Function.NEGATE)
SIGN = SELECTION.derive(Trait.MAGNIFYING, Trait.DISCONTINUOUS)
RELU = SELECTION.derive(Trait.COMMON)
_EXTREMUM = SELECTION.derive(Trait.FORWARDS_ALL, Trait.OPERAND_THRESHOLDS, Trait.ONLY_DATA_OPERANDS)
MAXIMUM = _EXTREMUM.derive(Function.MAXIMUM)
MINIMUM = _EXTREMUM.derive(Trait.MINIMIZING)
_ARG_EXTREMUM = SELECTION.derive(
    Trait.MAGNIFYING, Trait.UNDEFINED_ON_EMPTY, index_output=IndexOutput(0, is_ranked=False))
ARG_MAX = _ARG_EXTREMUM.derive(Trait.REDUCES_TO_MAX)
ARG_MIN = _ARG_EXTREMUM.derive(Trait.REDUCES_TO_MIN, Trait.MINIMIZING)
TOP_K = ARG_MAX.derive(
    Trait.MINIMIZING, index_output=IndexOutput(1),
    operands={1: OperandSpec(OperandRole.TOP_K, edge_values={"k-1": 1})})
NON_MAX_SUPPRESSION = define_operator(
    Trait.UNDEFINED_ON_TIES, first_argument_index=2, index_output=IndexOutput(0))
UNIQUE = define_operator(Function.UNIQUE, Trait.CANNOT_OVERFLOW, Trait.DEFINED_ON_EMPTY)

# Conversion
CAST = define_operator(Category.CONVERSION, Function.CAST, Trait.MAGNIFYING)
_TO_INTEGER = define_operator(Category.CONVERSION, Trait.ROUNDS_TO_INTEGER, Trait.DISCONTINUOUS)
ROUND = _TO_INTEGER.derive(Function.ROUND)
FLOOR = _TO_INTEGER.derive(Trait.MAGNIFYING)
CEIL = FLOOR.derive(Function.CEIL)
MODULO = define_operator(
    Category.CONVERSION, Function.MODULO, Trait.DISCONTINUOUS, Trait.ONLY_DATA_OPERANDS,
    operands={1: _DIVISOR})
DEQUANTIZE = define_operator(
    Function.DEQUANTIZE, Rounding.DEQUANTIZATION, Trait.CANNOT_OVERFLOW, first_argument_index=1,
    operands={1: OperandSpec(domain=(0.01, 0.1)), 2: OperandSpec(OperandRole.ZERO_POINT)})

# Arithmetic
_ARITHMETIC = define_operator(Category.ARITHMETIC, Trait.ONLY_DATA_OPERANDS, Trait.FIXED_POINT)
ADD = _ARITHMETIC.derive(Function.ADD, Rounding.ADDITION, Trait.COMMON, Trait.LINEAR)
SUBTRACT = ADD.derive(Function.SUBTRACT)
MULTIPLY = _ARITHMETIC.derive(Function.MULTIPLY, Rounding.PRODUCT, Trait.COMMON)
DIVIDE = _ARITHMETIC.derive(
    Function.DIVIDE, Rounding.DIVISION, Trait.MAGNIFYING, Trait.CANNOT_OVERFLOW,
    operands={1: _DIVISOR})

# Elementary functions
ELEMENTARY = define_operator(Rounding.RELATIVE)
EXP = ELEMENTARY.derive(Category.SATURATING)
LOG = ELEMENTARY.derive(
    Function.LOG, Trait.MAGNIFYING,
    operands={0: OperandSpec(domain=(0.05, 4.0), domain_ends=(1, 2))})
SQRT = LOG.derive(
    Function.SQRT, operands={0: OperandSpec(domain=(0.05, 4.0), domain_ends=(0, 1, 4))})
RSQRT = LOG.derive(
    Function.RSQRT, Trait.FIXED_POINT,
    operands={0: OperandSpec(domain=(0.05, 4.0), domain_ends=(1, 4))})
POWER = ELEMENTARY.derive(Function.POWER, Trait.MAGNIFYING, Trait.ONLY_DATA_OPERANDS, operands={
    0: OperandSpec(
        domain=POSITIVE_DOMAIN, domain_ends=(-2, 3, -1, 0, 1, -3), edge_values={"power-wide": 13}),
    1: OperandSpec(domain=POSITIVE_DOMAIN, domain_ends=(3, 0, 2, 1), edge_values={"power-wide": 8}),
})

# Activations
ELU = define_operator(Category.SATURATING, Rounding.ABSOLUTE)
SIGMOID = ELU.derive(Trait.COMMON, Trait.NON_NEGATIVE, Trait.FIXED_POINT)
TANH = ELU.derive(Rounding.ABSOLUTE_EXCEPT_NEAR_ZERO, Trait.COMMON, Trait.FIXED_POINT)
LEAKY_RELU = define_operator(Category.SATURATING, Rounding.PRODUCT, Trait.FIXED_POINT)
GELU = define_operator(Rounding.GATED)
HARD_SWISH = GELU.derive(Trait.FIXED_POINT, breakpoints=(-3, 3))
LOG_SOFTMAX = ELU.derive(Trait.CENTERING, Trait.UNDEFINED_ON_EMPTY, Trait.FIXED_POINT)
SOFTMAX = LOG_SOFTMAX.derive(Function.SOFTMAX, Rounding.SOFTMAX, Trait.COMMON)
NORMALIZATION = define_operator(
    Category.NORMALIZATION, Rounding.NORMALIZATION, Trait.MAGNIFYING, Trait.CENTERING,
    Trait.UNDEFINED_ON_EMPTY)

# Reductions
REDUCE = define_operator(Rounding.REDUCTION, Trait.DEFINED_ON_EMPTY, operands={1: AXES})
REDUCE_SUM = REDUCE.derive(Trait.LINEAR, Trait.ACCUMULATING, Trait.FIXED_POINT)
REDUCE_MEAN = REDUCE_SUM.derive(
    Trait.CENTERING, Trait.UNDEFINED_ON_EMPTY, without=[Trait.DEFINED_ON_EMPTY])
_REDUCE_EXTREMUM = REDUCE.derive(Category.SELECTION, Rounding.EXACT, Trait.FORWARDS_FIRST)
REDUCE_MAX = _REDUCE_EXTREMUM.derive(Trait.REDUCES_TO_MAX)
REDUCE_MIN = _REDUCE_EXTREMUM.derive(Trait.REDUCES_TO_MIN, Trait.MINIMIZING)
CUMULATIVE_SUM = REDUCE.derive(
    Function.CUMULATIVE_SUM, Rounding.SUM, Trait.LINEAR, Trait.ACCUMULATING)

# Layers
CONTRACTION = define_operator(Rounding.CONTRACTION)
MATMUL = CONTRACTION.derive(
    Function.MATMUL, Trait.COMMON, Trait.LINEAR, Trait.DEFINED_ON_EMPTY, Trait.ONLY_DATA_OPERANDS,
    feature_axes={1: -1})
WINDOWED = define_operator(Trait.WINDOWED, Trait.UNDEFINED_ON_EMPTY)
CONVOLUTION = WINDOWED.derive(
    Function.CONVOLUTION, Rounding.CONTRACTION, Trait.COMMON, Trait.LINEAR,
    feature_axes={1: 0, 2: 0})
TRANSPOSED_CONVOLUTION = CONTRACTION.derive(
    Trait.LINEAR, Trait.UNDEFINED_ON_EMPTY, feature_axes={1: 1, 2: 0})
MAX_POOL = WINDOWED.derive(Category.SELECTION, Trait.REDUCES_TO_MAX)
LP_POOL = WINDOWED.derive(Rounding.SUM)
AVERAGE_POOL = LP_POOL.derive(Trait.LINEAR, Trait.FIXED_POINT)
RESIZE = define_operator(
    Category.INTERPOLATION, Rounding.SUM, Trait.LINEAR, Trait.UNDEFINED_ON_EMPTY)
RECURRENT = define_operator(Rounding.RECURRENCE, Trait.UNDEFINED_ON_EMPTY)
# fmt: on
