"""Define ONNX's operator table, with the contrib operators of onnxruntime that exporters emit."""

from goldrun.graph import standard_operators as standard
from goldrun.graph.operator_spec import (
    POSITIVE_DOMAIN,
    UNKNOWN,
    Category,
    Function,
    IndexOutput,
    OperandRole,
    OperandSpec,
    OperatorSpec,
    Rounding,
    Trait,
    build_table,
    define_operator,
)
from goldrun.graph.standard_operators import define_count

_INDICES = OperandSpec(OperandRole.INDICES)
_INTEGER_DATA = OperandSpec(OperandRole.INTEGER_DATA)
_LENGTHS = OperandSpec(OperandRole.LENGTHS)
_MASK = OperandSpec(OperandRole.MASK)
_SCALES = OperandSpec(OperandRole.RESIZE_SCALES)
_ZERO_POINT = OperandSpec(OperandRole.ZERO_POINT)
_SEQUENCE_POSITION = define_count(0, 1, {"position-negative": -1})
_HIDDEN_STATE = OperandSpec(OperandRole.INITIAL_STATE, related_index=1)
_CELL_STATE = OperandSpec(OperandRole.INITIAL_STATE, related_index=2)
_SINE = OperandSpec(domain=(-0.95, 0.95), domain_ends=(-1, 1, 0))
_ATTENTION = standard.CONTRACTION.derive(Trait.UNDEFINED_ON_EMPTY)
_LOSS = define_operator(
    Rounding.SUM, Trait.UNDEFINED_ON_EMPTY, operands={1: OperandSpec(OperandRole.INDICES, axis=1)}
)

# fmt: off
OPERATORS = build_table(
    # Data movement. Yield is the node that the reader adds for the results of a subgraph.
    ("DepthToSpace SpaceToDepth Yield", standard.MOVE),
    ("Identity", standard.MOVE.derive(Function.IDENTITY, Trait.COMMON)),
    ("Dropout", standard.MOVE.derive(Function.DROPOUT, first_argument_index=1, operands={
        1: OperandSpec(domain=(0.1, 0.5)), 2: OperandSpec(OperandRole.TRAINING_MODE)})),
    ("Reshape", standard.RESHAPE),
    ("Flatten", standard.VIEW.derive(Trait.COMMON)),
    ("Squeeze", standard.SQUEEZE),
    ("Unsqueeze", standard.UNSQUEEZE),
    ("Transpose", standard.TRANSPOSE),
    ("Expand", standard.EXPAND),
    ("Tile", standard.TILE),
    ("Slice", standard.SLICE),
    ("Pad", standard.PAD),
    ("Split", standard.SPLIT),
    ("Concat", standard.CONCAT),
    ("Where", standard.SELECT),
    ("Compress", standard.MOVE.derive(Trait.DEFINED_ON_EMPTY)),
    ("ReverseSequence", standard.MOVE.derive(operands={1: _LENGTHS})),
    ("Trilu", standard.VIEW.derive(Trait.MASKING, operands={
        1: define_count(-1, 1, {"diagonal-far-above": 100, "diagonal-far-below": -100})})),
    ("Shape", standard.SHAPE),
    ("Size", standard.MOVE.derive(Function.SIZE, Rounding.SHAPE)),

    # Indexing
    ("Gather", standard.GATHER),
    ("GatherND", standard.GATHER_ND),
    ("GatherElements", standard.VIEW.derive(
        Rounding.LOOKUP, Trait.NEGATIVE_INDICES, operands={1: _INDICES})),
    ("GatherBlockQuantized", define_operator(Rounding.DEQUANTIZATION, operands={1: _INDICES})),
    ("ArrayFeatureExtractor", define_operator(
        operands={1: OperandSpec(OperandRole.INDICES, axis=-1)})),
    ("Scatter", define_operator(Function.SCATTER_ELEMENTS, operands={1: _INDICES})),
    ("ScatterElements", standard.SCATTER.derive(
        Function.SCATTER_ELEMENTS, Trait.NEGATIVE_INDICES,
        operands={1: _INDICES, 2: _INTEGER_DATA})),
    ("ScatterND", standard.SCATTER.derive(
        Trait.NEGATIVE_INDICES,
        operands={1: OperandSpec(OperandRole.SCATTER_TUPLES), 2: _INTEGER_DATA})),
    ("SequenceAt SequenceErase", define_operator(operands={1: _SEQUENCE_POSITION})),
    ("SequenceInsert", define_operator(operands={2: _SEQUENCE_POSITION})),

    # Tensor creation
    ("ConstantOfShape", standard.FILL),
    ("Range", standard.RANGE),
    ("OneHot", standard.ONE_HOT),
    ("BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
        define_operator(first_argument_index=0)),
    ("Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", standard.RANDOM),
    ("Bernoulli", standard.RANDOM.derive(operands={0: OperandSpec(domain=(0.0, 1.0))})),

    # Comparison, logic and control flow
    ("Equal", standard.EQUAL),
    ("Greater GreaterOrEqual Less LessOrEqual", standard.LESS),
    ("IsInf", define_operator(Category.COMPARISON, Function.IS_INF)),
    ("IsNaN", define_operator(Category.COMPARISON, Function.IS_NAN)),
    ("Not", standard.NOT),
    ("And", standard.AND),
    ("Or Xor", standard.OR),
    ("BitwiseNot", define_operator(Trait.CANNOT_OVERFLOW)),
    ("BitwiseAnd BitwiseOr BitwiseXor",
        define_operator(Trait.CANNOT_OVERFLOW, Trait.ONLY_DATA_OPERANDS)),
    ("BitShift", define_operator(Function.BIT_SHIFT, operands={1: define_count(0, 7)})),
    ("If", standard.IF),
    ("Loop", define_operator(
        Function.LOOP, Trait.DEFINED_ON_EMPTY,
        operands={0: define_count(2, 5, {"trips-0": 0, "trips-1": 1})})),
    ("Scan", define_operator(Trait.UNDEFINED_ON_EMPTY)),

    # Selection
    ("Abs", standard.ABS),
    ("Neg", standard.NEGATE),
    ("Sign", standard.SIGN),
    ("Relu", standard.RELU),
    ("Max", standard.MAXIMUM),
    ("Min", standard.MINIMUM),
    ("Clip", standard.SELECTION.derive(
        Trait.ATTRIBUTE_THRESHOLDS, Trait.OPERAND_THRESHOLDS, first_argument_index=1)),
    ("ThresholdedRelu", standard.SELECTION.derive(
        Trait.ATTRIBUTE_THRESHOLDS, Trait.DISCONTINUOUS, breakpoints=(1,))),
    ("Shrink", define_operator(
        Trait.ATTRIBUTE_THRESHOLDS, Trait.DISCONTINUOUS, breakpoints=(-0.5, 0.5))),
    ("Binarizer", define_operator(Trait.ATTRIBUTE_THRESHOLDS)),
    ("Hardmax", standard.SELECTION.derive(Trait.UNDEFINED_ON_EMPTY, Trait.DISCONTINUOUS)),
    ("ArgMax", standard.ARG_MAX),
    ("ArgMin", standard.ARG_MIN),
    ("TopK", standard.TOP_K),
    ("NonMaxSuppression", standard.NON_MAX_SUPPRESSION.derive(
        Trait.DEFINED_ON_EMPTY, index_output=IndexOutput(0, has_tuples=True),
        operands={2: define_count(2, 8, {"boxes-0": 0, "boxes-all": 10000})})),
    ("NonZero", define_operator(Trait.MAGNIFYING, Trait.CANNOT_OVERFLOW, Trait.DEFINED_ON_EMPTY)),
    ("Unique", standard.UNIQUE),

    # Conversion and quantization
    ("Cast", standard.CAST),
    ("CastLike",
        define_operator(Category.CONVERSION, Function.CAST_LIKE, Trait.ONLY_DATA_OPERANDS)),
    ("Round", standard.ROUND),
    ("Floor", standard.FLOOR),
    ("Ceil", standard.CEIL),
    ("Mod", standard.MODULO),
    ("DequantizeLinear", standard.DEQUANTIZE.derive(Trait.QDQ)),
    ("QuantizeLinear", define_operator(
        Category.SATURATING, Function.QUANTIZE, Trait.QDQ, first_argument_index=1,
        operands={1: OperandSpec(domain=(0.01, 0.1))})),
    ("DynamicQuantizeLinear", define_operator(
        Trait.MAGNIFYING, Trait.MINIMIZING, Trait.UNDEFINED_ON_EMPTY, Trait.UNDEFINED_ON_TIES)),
    ("DynamicQuantizeMatMul", define_operator(Trait.MAGNIFYING, Trait.DISCONTINUOUS)),
    ("DynamicQuantizeLSTM", define_operator(Trait.DISCONTINUOUS)),
    ("MatMulInteger", define_operator(
        Trait.CANNOT_OVERFLOW, operands={1: _INTEGER_DATA, 3: _ZERO_POINT},
        feature_axes={1: -1, 3: -1})),
    ("ConvInteger", standard.WINDOWED.derive(
        Trait.CANNOT_OVERFLOW, operands={1: _INTEGER_DATA, 3: _ZERO_POINT},
        feature_axes={1: 0, 3: 0})),
    ("QGemm QLinearGlobalAveragePool", define_operator(Rounding.RESCALING)),
    ("QLinearAdd QLinearMul", define_operator(Rounding.RESCALING, operands={3: _INTEGER_DATA})),
    ("QLinearMatMul", define_operator(
        Rounding.RESCALING, operands={3: _INTEGER_DATA, 5: _ZERO_POINT},
        feature_axes={3: -1, 4: -1, 5: -1})),
    ("QLinearConv", define_operator(
        Rounding.RESCALING, Trait.UNDEFINED_ON_EMPTY, operands={5: _ZERO_POINT},
        feature_axes={3: 0, 4: 0, 5: 0, 8: 0})),

    # Arithmetic and elementary functions
    ("Add", standard.ADD),
    ("Sub", standard.SUBTRACT),
    ("Mul", standard.MULTIPLY),
    ("Div", standard.DIVIDE),
    ("Sum", define_operator(
        Category.ARITHMETIC, Function.ADD_N, Rounding.SUM_OF_OPERANDS, Trait.ONLY_DATA_OPERANDS)),
    ("Mean", define_operator(Rounding.SUM_OF_OPERANDS)),
    ("Asinh Cos Cosh Sin Sinh Softsign Tan", standard.ELEMENTARY),
    ("Atan Exp", standard.EXP),
    ("Log", standard.LOG),
    ("Sqrt", standard.SQRT),
    ("Pow", standard.POWER),
    ("Reciprocal", standard.EXP.derive(
        Function.RECIPROCAL, Trait.MAGNIFYING,
        operands={0: OperandSpec(domain=POSITIVE_DOMAIN, domain_ends=(-4, -1, 1))})),
    ("Acos", standard.ELEMENTARY.derive(Function.ACOS, operands={0: _SINE})),
    ("Asin", standard.ELEMENTARY.derive(Function.ASIN, operands={0: _SINE})),
    ("Acosh", standard.ELEMENTARY.derive(
        Function.ACOSH, operands={0: OperandSpec(domain=(1.05, 4.0), domain_ends=(1, 1000))})),
    ("Atanh", standard.ELEMENTARY.derive(
        Function.ATANH,
        operands={0: OperandSpec(domain=(-0.95, 0.95), domain_ends=(-0.999, 0.999, 0))})),

    # Activations and normalizations
    ("Celu Elu Selu", standard.ELU),
    ("Sigmoid", standard.SIGMOID),
    ("Softplus", standard.ELU.derive(Trait.NON_NEGATIVE)),
    ("HardSigmoid", standard.ELU.derive(Trait.NON_NEGATIVE, breakpoints=(-2.5, 2.5, -3, 3))),
    ("Tanh", standard.TANH),
    ("Erf", standard.ELU.derive(Rounding.ABSOLUTE_EXCEPT_NEAR_ZERO, Trait.MAGNIFYING)),
    ("LeakyRelu PRelu", standard.LEAKY_RELU),
    ("BiasGelu FastGelu Gelu Mish QuickGelu Swish", standard.GELU),
    ("HardSwish", standard.HARD_SWISH),
    ("Softmax", standard.SOFTMAX),
    ("LogSoftmax", standard.LOG_SOFTMAX),
    ("""GroupNorm GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN
        MeanVarianceNormalization Normalizer RMSNormalization SimplifiedLayerNormalization
        SkipLayerNormalization SkipSimplifiedLayerNormalization""", standard.NORMALIZATION),
    ("BatchNormalization",
        standard.NORMALIZATION.derive(operands={4: OperandSpec(domain=POSITIVE_DOMAIN)})),
    ("Scaler", define_operator(Rounding.NORMALIZATION)),
    ("EmbedLayerNormalization", define_operator(Rounding.NORMALIZATION, operands={
        0: OperandSpec(OperandRole.INDICES, related_index=2),
        1: OperandSpec(OperandRole.INDICES, related_index=4),
        7: _MASK,
        8: OperandSpec(OperandRole.INDICES, related_index=3)})),

    # Reductions
    ("ReduceProd ReduceSumSquare", standard.REDUCE),
    ("ReduceSum", standard.REDUCE_SUM),
    ("ReduceMean", standard.REDUCE_MEAN),
    ("ReduceMax", standard.REDUCE_MAX),
    ("ReduceMin", standard.REDUCE_MIN),
    ("ReduceL1", standard.REDUCE.derive(Trait.ACCUMULATING)),
    ("ReduceL2", standard.REDUCE.derive(Trait.MAGNIFYING)),
    ("ReduceLogSum", standard.REDUCE.derive(
        Rounding.SUM, Trait.MAGNIFYING, operands={1: OperandSpec(OperandRole.AXES)})),
    ("ReduceLogSumExp", standard.REDUCE.derive(
        Category.SATURATING, Rounding.ABSOLUTE, Trait.CENTERING, Trait.REDUCES_TO_MAX)),
    ("CumSum", standard.CUMULATIVE_SUM),
    ("Col2Im CumProd", define_operator(Rounding.SUM)),
    ("Det", define_operator(Rounding.SUM, Trait.MAGNIFYING, Trait.UNDEFINED_ON_EMPTY)),
    ("DFT STFT",
        define_operator(Function.FOURIER_TRANSFORM, Rounding.SUM, Trait.UNDEFINED_ON_EMPTY)),
    ("CDist", define_operator(Rounding.UNKNOWN, Trait.CENTERING)),
    ("NegativeLogLikelihoodLoss", _LOSS),
    ("SoftmaxCrossEntropyLoss", _LOSS.derive(Trait.CENTERING)),

    # Layers
    ("""DeformConv FusedConv FusedGemm FusedMatMul LinearClassifier LinearRegressor SVMClassifier
        SVMRegressor""", standard.CONTRACTION),
    ("MatMul", standard.MATMUL),
    ("Gemm",
        standard.MATMUL.derive(without=[Trait.ONLY_DATA_OPERANDS], feature_axes={1: 1, 2: -1})),
    ("MatMulNBits", standard.CONTRACTION.derive(feature_axes={1: 0, 2: 0, 3: 0, 5: 0})),
    ("Einsum", standard.CONTRACTION.derive(Trait.LINEAR, Trait.DEFINED_ON_EMPTY)),
    ("Conv", standard.CONVOLUTION),
    ("ConvTranspose", standard.TRANSPOSED_CONVOLUTION),
    ("MaxPool", standard.MAX_POOL),
    ("LpPool", standard.LP_POOL),
    ("AveragePool", standard.AVERAGE_POOL),
    ("GlobalMaxPool", standard.MAX_POOL.derive(without=[Trait.WINDOWED])),
    ("GlobalLpPool", define_operator(Rounding.REDUCTION, Trait.UNDEFINED_ON_EMPTY)),
    ("GlobalAveragePool",
        define_operator(Rounding.REDUCTION, Trait.UNDEFINED_ON_EMPTY, Trait.COMMON, Trait.LINEAR)),
    ("GRU RNN", standard.RECURRENT.derive(operands={4: _LENGTHS, 5: _HIDDEN_STATE})),
    ("LSTM", standard.RECURRENT.derive(operands={4: _LENGTHS, 5: _HIDDEN_STATE, 6: _CELL_STATE})),
    ("Attention", _ATTENTION.derive(operands={3: _MASK})),
    ("MultiHeadAttention", _ATTENTION.derive(operands={4: _MASK})),
    ("GroupQueryAttention", standard.CONTRACTION.derive(Function.GROUP_QUERY_ATTENTION)),
    # Operand 1 holds the positions in com.microsoft's operator, and the cosines in ONNX's.
    ("RotaryEmbedding", define_operator(Function.ROTARY_EMBEDDING, Rounding.SUM, operands={
        1: OperandSpec(OperandRole.INDICES, related_index=2, domain=(-1.0, 1.0)),
        2: OperandSpec(domain=(-1.0, 1.0)),
        3: OperandSpec(OperandRole.INDICES, related_index=1)})),
    ("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
        define_operator(Rounding.TREE_ENSEMBLE, Trait.DISCONTINUOUS)),

    # Interpolation
    ("Resize", standard.RESIZE.derive(
        first_argument_index=1,
        operands={1: _SCALES, 2: _SCALES, 3: OperandSpec(OperandRole.RESIZE_SIZES)})),
    ("Upsample", standard.RESIZE.derive(
        Trait.UNDEFINED_COORDINATE_ROUNDING, first_argument_index=1, operands={1: _SCALES})),
    ("AffineGrid",
        standard.RESIZE.derive(without=[Trait.UNDEFINED_ON_EMPTY], first_argument_index=1)),
    ("GridSample", standard.RESIZE.derive(
        Rounding.SUM_OF_OPERANDS, without=[Trait.LINEAR], breakpoints=(-1, 1, 0, -0.5, 0.5))),
    ("RoiAlign", define_operator(
        Category.INTERPOLATION, Rounding.SUM, Trait.DEFINED_ON_EMPTY,
        operands={1: OperandSpec(OperandRole.BOXES), 2: _INDICES})),

    # Exact operators that no analysis treats specially
    ("""BitCast CastMap CategoryMapper CenterCropPad ConcatFromSequence Constant DictVectorizer
        EyeLike FeatureVectorizer ImageDecoder Imputer LabelEncoder MaxRoiPool MaxUnpool
        OneHotEncoder Optional OptionalGetElement OptionalHasElement Pack RegexFullMatch
        SequenceConstruct SequenceEmpty SequenceLength SequenceMap SplitToSequence StringConcat
        StringNormalizer StringSplit TensorScatter Unpack ZipMap""", define_operator()),
    # Operators whose rounding is not modelled
    ("""Adagrad Adam CausalConvWithState DequantizePacked Expm1 FlexAttention GeGLU Gradient
        GroupedMatMul LinearAttention Log1p LogCumSumExp Momentum SwiGLU TfIdfVectorizer""",
        define_operator(Rounding.UNKNOWN)),
)
# fmt: on


def get_operator_spec(op_type: str) -> OperatorSpec:
    """Return the spec of `op_type` in any domain, or `UNKNOWN` if the table does not list it."""
    return OPERATORS.get(op_type, UNKNOWN)
