"""Define TFLite's operator table.

Some rows omit a function or a trait of the standard spec. Adding it would change the input specs
or the edge cases of models that are already recorded.
"""

from goldrun.graph import standard_operators as standard
from goldrun.graph.onnx import operators as onnx_operators
from goldrun.graph.operator_spec import (
    UNKNOWN,
    Category,
    Function,
    OperandRole,
    OperandSpec,
    OperatorSpec,
    Rounding,
    Trait,
    build_table,
    define_operator,
)
from goldrun.graph.standard_operators import define_count

_LENGTHS = OperandSpec(OperandRole.LENGTHS, axis=1)
_RESIZE = standard.RESIZE.derive(operands={1: OperandSpec(OperandRole.RESIZE_SIZES)})
_SEGMENT = define_operator(operands={1: OperandSpec(OperandRole.SEGMENT_IDS, related_index=2)})
# A custom operator may be a detection postprocessor, which leaves the order of ties undefined.
_CUSTOM = UNKNOWN.derive(Trait.UNDEFINED_ON_TIES)

# fmt: off
OPERATORS = build_table(
    # Data movement. SLICE and PAD accept no negative argument, so they have no edge values.
    ("""BATCH_TO_SPACE_ND DEPTH_TO_SPACE MIRROR_PAD PADV2 REVERSE_V2 SPACE_TO_BATCH_ND
        SPACE_TO_DEPTH SPLIT_V""", standard.MOVE),
    ("RESHAPE", standard.RESHAPE),
    ("SQUEEZE", standard.SQUEEZE),
    ("EXPAND_DIMS", standard.UNSQUEEZE),
    ("TRANSPOSE", standard.TRANSPOSE),
    ("BROADCAST_TO", standard.EXPAND),
    ("TILE", standard.TILE),
    ("STRIDED_SLICE", standard.SLICE),
    ("SLICE", standard.SLICE.derive(operands={1: define_count(0, 0), 2: define_count(1, 4)})),
    ("PAD", standard.PAD.derive(operands={1: define_count(0, 2)})),
    ("UNPACK", standard.SPLIT),
    ("SPLIT", standard.MOVE.derive(Trait.DEFINED_ON_EMPTY, data_index=1)),
    ("CONCATENATION PACK", standard.CONCAT),
    ("SELECT SELECT_V2", standard.SELECT.derive(without=[Trait.BRANCHING])),
    ("WHERE", standard.MOVE.derive(Trait.MASKING, Trait.DEFINED_ON_EMPTY)),
    ("REVERSE_SEQUENCE", standard.MOVE.derive(operands={1: _LENGTHS})),
    ("SHAPE", standard.SHAPE),
    ("RANK", define_operator(Rounding.SHAPE)),

    # Indexing
    ("GATHER", standard.GATHER.derive(without=[Trait.NEGATIVE_INDICES])),
    ("GATHER_ND", standard.GATHER_ND.derive(without=[Trait.NEGATIVE_INDICES])),
    ("EMBEDDING_LOOKUP", define_operator(
        Rounding.LOOKUP, data_index=1, feature_axes={1: -1},
        operands={0: OperandSpec(OperandRole.INDICES, related_index=1)})),
    ("SCATTER_ND", standard.SCATTER.derive(
        operands={0: OperandSpec(OperandRole.RESULT_INDICES, related_index=2)})),
    ("DYNAMIC_UPDATE_SLICE", define_operator(
        operands={2: define_count(0, 3, {"start-negative": -2, "start-past-axis": 1000})})),
    ("UNSORTED_SEGMENT_MAX", _SEGMENT),
    ("UNSORTED_SEGMENT_MIN", _SEGMENT.derive(Trait.MINIMIZING)),
    ("UNSORTED_SEGMENT_PROD", _SEGMENT.derive(Rounding.UNKNOWN)),
    ("UNSORTED_SEGMENT_SUM", _SEGMENT.derive(Rounding.SUM)),

    # Tensor creation
    ("FILL", standard.FILL.derive(data_index=1)),
    ("RANGE", standard.RANGE),
    ("ONE_HOT", standard.ONE_HOT.derive(without=[Trait.NEGATIVE_INDICES])),
    ("MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", standard.RANDOM),

    # Comparison, logic and control flow. A body gets no noise, so its caller rounds like a sum.
    ("EQUAL NOT_EQUAL", standard.EQUAL),
    ("GREATER GREATER_EQUAL LESS LESS_EQUAL", standard.LESS),
    ("LOGICAL_NOT", standard.NOT),
    ("LOGICAL_AND", standard.AND),
    ("LOGICAL_OR", standard.OR),
    ("REDUCE_ALL REDUCE_ANY", define_operator(Category.LOGICAL, Trait.DEFINED_ON_EMPTY)),
    ("BITWISE_XOR", define_operator(Trait.CANNOT_OVERFLOW)),
    ("RIGHT_SHIFT", define_operator(Trait.CANNOT_OVERFLOW, operands={1: define_count(0, 7)})),
    ("IF", standard.IF.derive(Rounding.SUM)),
    ("WHILE", define_operator(Function.LOOP, Rounding.SUM)),
    ("STABLEHLO_COMPOSITE", define_operator(Rounding.SUM)),

    # Selection
    ("ABS", standard.ABS),
    ("NEG", standard.NEGATE),
    ("SIGN", standard.SIGN),
    ("RELU", standard.RELU),
    ("RELU6", standard.SELECTION.derive(breakpoints=(0, 6))),
    ("RELU_0_TO_1 RELU_N1_TO_1", standard.SELECTION),
    ("MAXIMUM", standard.MAXIMUM.derive(function=None, without=[Trait.FORWARDS_ALL])),
    ("MINIMUM", standard.MINIMUM.derive(without=[Trait.FORWARDS_ALL])),
    ("ARG_MAX", standard.ARG_MAX.derive(Trait.FORWARDS_FIRST, operands={1: standard.AXES})),
    ("ARG_MIN", standard.ARG_MIN.derive(Trait.FORWARDS_FIRST, operands={1: standard.AXES})),
    ("TOPK_V2", standard.TOP_K),
    ("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", standard.NON_MAX_SUPPRESSION),
    ("UNIQUE", standard.UNIQUE),

    # Conversion and quantization
    ("CAST", standard.CAST),
    ("ROUND", standard.ROUND.derive(function=None)),
    ("FLOOR", standard.FLOOR),
    ("CEIL", standard.CEIL),
    ("FLOOR_MOD", standard.MODULO),
    ("DEQUANTIZE", standard.DEQUANTIZE),
    ("DENSIFY", define_operator(Function.DENSIFY)),
    ("FAKE_QUANT", define_operator(Trait.DISCONTINUOUS)),

    # Arithmetic and elementary functions
    ("ADD", standard.ADD),
    ("SUB", standard.SUBTRACT),
    ("MUL", standard.MULTIPLY),
    ("DIV", standard.DIVIDE),
    ("FLOOR_DIV",
        standard.DIVIDE.derive(Rounding.EXACT, Trait.DISCONTINUOUS, without=[Trait.FIXED_POINT])),
    ("ADD_N", define_operator(Function.ADD_N, Rounding.SUM_OF_OPERANDS)),
    ("SQUARE", define_operator(Rounding.PRODUCT)),
    ("SQUARED_DIFFERENCE", define_operator(Rounding.ADDITION, Trait.CENTERING, Trait.FIXED_POINT)),
    ("COS SIN", standard.ELEMENTARY),
    ("ATAN2", standard.ELEMENTARY.derive(Trait.MAGNIFYING)),
    ("EXP", standard.EXP),
    ("LOG", standard.LOG),
    ("SQRT", standard.SQRT),
    ("RSQRT", standard.RSQRT),
    ("POW", standard.POWER),

    # Activations and normalizations
    ("ELU", standard.ELU),
    ("LOGISTIC", standard.SIGMOID),
    ("TANH", standard.TANH),
    ("LEAKY_RELU PRELU", standard.LEAKY_RELU),
    ("GELU", standard.GELU),
    ("HARD_SWISH", standard.HARD_SWISH),
    ("SOFTMAX", standard.SOFTMAX.derive(function=None)),
    ("LOG_SOFTMAX", standard.LOG_SOFTMAX),
    ("L2_NORMALIZATION", standard.NORMALIZATION.derive(Trait.FIXED_POINT)),
    ("LOCAL_RESPONSE_NORMALIZATION", standard.NORMALIZATION),

    # Reductions
    ("REDUCE_PROD", standard.REDUCE),
    ("SUM", standard.REDUCE_SUM),
    ("MEAN", standard.REDUCE_MEAN),
    ("REDUCE_MAX", standard.REDUCE_MAX),
    ("REDUCE_MIN", standard.REDUCE_MIN),
    ("CUMSUM", standard.CUMULATIVE_SUM),
    ("SEGMENT_SUM", define_operator(Rounding.SUM)),

    # Layers
    ("BIDIRECTIONAL_SEQUENCE_RNN CONV_3D CONV_3D_TRANSPOSE SVDF UNIDIRECTIONAL_SEQUENCE_RNN",
        standard.CONTRACTION),
    ("BATCH_MATMUL", standard.MATMUL),
    ("FULLY_CONNECTED", standard.CONTRACTION.derive(
        Trait.COMMON, Trait.LINEAR, Trait.MINIMIZING, feature_axes={1: 0, 2: 0})),
    ("CONV_2D", standard.CONVOLUTION),
    ("DEPTHWISE_CONV_2D", standard.CONVOLUTION.derive(feature_axes={})),
    ("TRANSPOSE_CONV", standard.TRANSPOSED_CONVOLUTION.derive(
        data_index=2, operands={0: OperandSpec(OperandRole.RESULT_SHAPE)},
        feature_axes={1: 0, 3: 0})),
    ("MAX_POOL_2D", standard.MAX_POOL.derive(without=[Trait.REDUCES_TO_MAX])),
    ("L2_POOL_2D", standard.LP_POOL),
    ("AVERAGE_POOL_2D", standard.AVERAGE_POOL),
    ("LSTM RNN", standard.RECURRENT.derive(operands={4: _LENGTHS})),
    ("BIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
        define_operator(Rounding.RECURRENCE)),
    ("RESIZE_BILINEAR", _RESIZE),
    ("RESIZE_NEAREST_NEIGHBOR", _RESIZE.derive(Rounding.EXACT)),

    # Variables and hash tables
    ("""ASSIGN_VARIABLE CALL_ONCE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE
        READ_VARIABLE VAR_HANDLE""", define_operator(Trait.STATEFUL)),

    # Exact operators that no analysis treats specially
    ("""BITCAST BROADCAST_ARGS BUCKETIZE CONCAT_EMBEDDINGS DILATE HASHTABLE_LOOKUP IMAG MATRIX_DIAG
        MATRIX_SET_DIAG REAL SKIP_GRAM SPARSE_TO_DENSE ZEROS_LIKE""", define_operator()),
    # Operators whose rounding is not modelled
    ("""CALL COMPLEX_ABS DELEGATE EMBEDDING_LOOKUP_SPARSE LSH_PROJECTION
        PLACEHOLDER_FOR_GREATER_OP_CODES QUANTIZE REDUCE_WINDOW RFFT2D STABLEHLO_ABS STABLEHLO_ADD
        STABLEHLO_AND STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CBRT STABLEHLO_CLAMP STABLEHLO_COMPARE
        STABLEHLO_CONCATENATE STABLEHLO_CONVERT STABLEHLO_CONVOLUTION STABLEHLO_COSINE
        STABLEHLO_CUSTOM_CALL STABLEHLO_DIVIDE STABLEHLO_DOT_GENERAL STABLEHLO_DYNAMIC_SLICE
        STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_GATHER
        STABLEHLO_IOTA STABLEHLO_LOG STABLEHLO_LOGISTIC STABLEHLO_MAXIMUM STABLEHLO_MINIMUM
        STABLEHLO_MULTIPLY STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_PAD STABLEHLO_POWER
        STABLEHLO_REDUCE STABLEHLO_REDUCE_WINDOW STABLEHLO_REMAINDER STABLEHLO_RESHAPE
        STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_RSQRT STABLEHLO_SCATTER STABLEHLO_SELECT
        STABLEHLO_SHIFT_LEFT STABLEHLO_SLICE STABLEHLO_SORT STABLEHLO_SUBTRACT STABLEHLO_TANH
        STABLEHLO_TRANSPOSE STABLEHLO_WHILE""", define_operator(Rounding.UNKNOWN)),
    ("CUSTOM", _CUSTOM),
)
CUSTOM_OPERATORS = build_table(
    ("Convolution2DTransposeBias", _CUSTOM.derive(Category.OTHER, Rounding.CONTRACTION)),
    ("TFLite_Detection_PostProcess", _CUSTOM.derive(Category.OTHER, Trait.DISCONTINUOUS)),
)
# fmt: on


def get_operator_spec(builtin_name: str, custom_code: str = "") -> OperatorSpec:
    """Return the spec of a builtin operator, or of `custom_code` if `builtin_name` is CUSTOM.

    An unlisted custom operator has the category `UNKNOWN`. If its code is the name of an ONNX
    operator, such as Atan, it rounds like that operator.
    """
    if builtin_name != "CUSTOM":
        return OPERATORS.get(builtin_name, UNKNOWN)
    if custom_code in CUSTOM_OPERATORS:
        return CUSTOM_OPERATORS[custom_code]
    onnx_spec = onnx_operators.get_operator_spec(custom_code)
    noise_traits = onnx_spec.traits & {Trait.DISCONTINUOUS, Trait.NON_NEGATIVE}
    return _CUSTOM.derive(onnx_spec.rounding, *noise_traits)
