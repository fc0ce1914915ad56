"""The ops whose results may differ from eager's, by name. All others must give eager's bits."""


def _names(text):
    return frozenset(text.split())


# These err by a few units in the last place of their result.
MATH = _names("""
    acos acosh asin asinh atan atan2 atanh cos cosh deg2rad erf erfc exp exp2 expm1 hypot lgamma log
    log10 log1p log2 pow rad2deg rsqrt sigmoid sin sinh sqrt tan tanh
    _softmax _safe_softmax _log_softmax logsumexp logit logit_backward hardswish_backward
    hardsigmoid_backward binary_cross_entropy binary_cross_entropy_backward
    arange linspace logspace
""")
# These give eager's bits where their terms add up exactly, in whatever order.
SUMS = _names("""
    sum nansum cumsum trace embedding_dense_backward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
    _upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward
    _upsample_nearest_exact3d_backward unfold_backward
""")
CONTRACTIONS = _names("dot vdot mv addmv mm addmm bmm baddbmm addbmm convolution")
NORMS = _names("""
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward
    native_group_norm native_group_norm_backward native_batch_norm native_batch_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _weight_norm_interface _weight_norm_interface_backward
""")
# Equal elements have no spread, however each of them is off.
SPREADS = _names("var std var_mean std_mean native_layer_norm")
# These have intermediates, so they also err as if each operand were off in its last place.
COMPOSITES = NORMS | _names("""
    mean var std var_mean std_mean prod cumprod norm linalg_vector_norm dist renorm
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
    avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward
    _embedding_bag _embedding_bag_forward_only _embedding_bag_backward
    addcmul addcdiv addr fma lerp linalg_cross sinc xlogy special_xlog1py special_entr logaddexp
    logaddexp2 mvlgamma native_dropout_backward
    gelu silu mish elu celu softplus log_sigmoid_forward glu hardsigmoid hardswish softshrink
    leaky_relu gelu_backward silu_backward mish_backward elu_backward softplus_backward
    log_sigmoid_backward glu_backward sigmoid_backward tanh_backward leaky_relu_backward
    _softmax_backward_data _log_softmax_backward_data
    mse_loss huber_loss smooth_l1_loss soft_margin_loss binary_cross_entropy_with_logits
    mse_loss_backward huber_loss_backward smooth_l1_loss_backward soft_margin_loss_backward
    nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward
    convolution_backward _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward
""")
# Eager rounds the half intermediates of these, and gk does not.
INEXACT_IN_HALVES = _names("""
    floor_divide scatter scatter_add scatter_reduce index_add index_reduce index_put put
    _unsafe_index_put _unsafe_masked_index_put_accumulate
""")
# These are exact, but a last bit of an operand may tip their rounding.
ARITHMETIC = _names("add sub rsub mul div reciprocal _to_copy")

# The formulas of these cancel terms that are as large as 1, as their first operand, or as their
# largest result.
CANCEL_ONE = _names("""
    _log_softmax logsumexp logaddexp logaddexp2 logit lgamma mvlgamma soft_margin_loss
""")
CANCEL_FIRST_OPERAND = _names("""
    gelu gelu_backward silu_backward mish_backward hardswish_backward tanh_backward
""")
CANCEL_LARGEST_RESULT = _names("arange linspace")

# The discontinuous ops. The first are constant between their steps.
STAIRCASES = _names("""
    floor ceil trunc round floor_divide sign sgn signbit heaviside
    eq ne lt le gt ge isclose isnan isinf logical_not logical_and logical_or logical_xor
    any all count_nonzero argmax argmin
""")
# These vary smoothly between their jumps or poles, or give an index or integer that jumps.
JUMPS = _names("""
    remainder fmod frac copysign atan2 threshold nan_to_num hardshrink _to_copy copy
    div reciprocal rsqrt sqrt pow log log2 log10 log1p tan
    max min cummax cummin sort topk kthvalue median max_pool2d_with_indices
    threshold_backward hardtanh_backward leaky_relu_backward hardshrink_backward
    softshrink_backward hardswish_backward hardsigmoid_backward
""")
# Eager's own sign of a zero from these depends on the position in its vector, on its BLAS, or on
# how its kernel for a layout arranges the terms of a norm.
EITHER_ZERO = (
    CONTRACTIONS
    | NORMS
    | _names("""
    amax amin aminmax max min maximum minimum fmax fmin cummax cummin max_pool2d_with_indices
    convolution_backward
""")
)
# Eager's vector code says that gelu(inf) is NaN and that hardtanh has slope 0 at NaN. Its scalar
# code does not. Whether a convolution multiplies its padding by an infinity depends on the layout.
TWO_ANSWERS = _names("""
    gelu gelu_backward elu_backward hardswish_backward hardtanh_backward hardshrink_backward
    softshrink_backward logit_backward convolution
""")
