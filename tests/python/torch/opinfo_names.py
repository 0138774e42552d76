"""PyTorch's OpInfo names of the ops that run with no fallback, forward and backward."""

_NAMES = """
H T __getitem__ __radd__ __rand__ __rdiv__ __rmatmul__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__
__rxor__ _batch_norm_with_update _chunk_cat _native_batch_norm_legit _softmax_backward_data
_unsafe_masked_index _unsafe_masked_index_put_accumulate abs acos acosh add addbmm addcdiv addcmul
addmm addmm.decomposed addmv addr alias_copy all amax amin aminmax any arange argmax argmin argsort
as_strided as_strided.partial_views asin asinh atan atan2 atanh atleast_1d atleast_2d atleast_3d
baddbmm bfloat16 bitwise_and bitwise_not bitwise_or bitwise_xor block_diag bmm bool broadcast_shapes
broadcast_tensors broadcast_to byte cartesian_prod cat ceil char chunk clamp clamp_max clamp_min
clone column_stack conj conj_physical constant_pad_nd contiguous copysign cos cosh count_nonzero
cross cumprod cumsum cumulative_trapezoid deg2rad diag diag_embed diagflat diagonal diagonal_copy
diagonal_scatter diff dist div.floor_rounding div.no_rounding_mode div.trunc_rounding dot double
dsplit dstack einsum eq erf erfc exp exp2 expand expand_as expand_copy expm1 eye fft.fftshift
fft.ifftshift fill flatten flip fliplr flipud float float_power floor floor_divide fmax fmin fmod
frac full full_like gather ge gradient gt half heaviside hsplit hstack index_add index_copy
index_fill index_put index_select inner int isclose isfinite isinf isnan isneginf isposinf isreal
kron le lerp linalg.cross linalg.diagonal linalg.multi_dot linalg.vecdot linalg.vector_norm linspace
linspace.tensor_overload log log10 log1p log2 log_softmax log_softmax.with_dtype logaddexp
logaddexp2 logical_and logical_not logical_or logical_xor logit logspace logspace.tensor_overload
logsumexp long lt mH mT masked.amax masked.amin masked.argmax masked.argmin masked.cumsum
masked.log_softmax masked.logaddexp masked.logsumexp masked.mean masked.norm masked.normalize
masked.softmax masked.softmin masked.std masked.sum masked.var masked_fill masked_scatter matmul
max.binary max.reduction_no_dim max.reduction_with_dim max_pool2d_with_indices_backward maximum mean
meshgrid.list_of_tensors meshgrid.variadic_tensors min.binary min.reduction_no_dim
min.reduction_with_dim minimum mm movedim msort mul mv nan_to_num nanmean nanquantile nansum narrow
narrow_copy native_batch_norm native_dropout_backward native_group_norm native_layer_norm ne neg
new_full new_ones new_zeros nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d
nn.functional.adaptive_avg_pool3d nn.functional.adaptive_max_pool1d
nn.functional.adaptive_max_pool2d nn.functional.adaptive_max_pool3d nn.functional.avg_pool1d
nn.functional.avg_pool2d nn.functional.avg_pool3d nn.functional.batch_norm nn.functional.bilinear
nn.functional.binary_cross_entropy nn.functional.binary_cross_entropy_with_logits nn.functional.celu
nn.functional.channel_shuffle nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
nn.functional.conv_transpose1d nn.functional.conv_transpose2d nn.functional.conv_transpose3d
nn.functional.cosine_embedding_loss nn.functional.cosine_similarity nn.functional.cross_entropy
nn.functional.elu nn.functional.embedding nn.functional.gelu nn.functional.glu
nn.functional.group_norm nn.functional.hardshrink nn.functional.hardsigmoid nn.functional.hardswish
nn.functional.hardtanh nn.functional.hinge_embedding_loss nn.functional.huber_loss
nn.functional.instance_norm nn.functional.interpolate.area nn.functional.interpolate.bicubic
nn.functional.interpolate.bilinear nn.functional.interpolate.linear
nn.functional.interpolate.nearest nn.functional.interpolate.nearest-exact
nn.functional.interpolate.trilinear nn.functional.kl_div nn.functional.l1_loss
nn.functional.layer_norm nn.functional.leaky_relu nn.functional.linear
nn.functional.linear_cross_entropy nn.functional.local_response_norm nn.functional.logsigmoid
nn.functional.margin_ranking_loss nn.functional.max_pool1d nn.functional.max_pool2d
nn.functional.max_pool3d nn.functional.max_unpool1d nn.functional.max_unpool1d.grad
nn.functional.max_unpool2d nn.functional.max_unpool2d.grad nn.functional.max_unpool3d
nn.functional.max_unpool3d.grad nn.functional.mish nn.functional.mse_loss
nn.functional.multi_margin_loss nn.functional.multilabel_margin_loss
nn.functional.multilabel_soft_margin_loss nn.functional.nll_loss nn.functional.normalize
nn.functional.pad.circular nn.functional.pad.constant nn.functional.pad.reflect
nn.functional.pad.replicate nn.functional.pad.replicate_negative nn.functional.pairwise_distance
nn.functional.pixel_shuffle nn.functional.pixel_unshuffle nn.functional.poisson_nll_loss
nn.functional.prelu nn.functional.relu nn.functional.relu6 nn.functional.rms_norm
nn.functional.scaled_dot_product_attention nn.functional.selu nn.functional.silu
nn.functional.smooth_l1_loss nn.functional.soft_margin_loss nn.functional.softmin
nn.functional.softmin.with_dtype nn.functional.softplus nn.functional.softshrink
nn.functional.softsign nn.functional.tanhshrink nn.functional.threshold
nn.functional.triplet_margin_loss nn.functional.triplet_margin_with_distance_loss
nn.functional.unfold nn.functional.upsample_bilinear nn.functional.upsample_nearest norm norm.fro
norm.inf ones ones_like outer permute permute_copy positive pow prod quantile rad2deg ravel real
reciprocal remainder renorm repeat reshape reshape_as resolve_conj resolve_neg roll rot90 round
round.decimals_0 round.decimals_3 round.decimals_neg_3 rsqrt rsub scalar_tensor scatter scatter_add
scatter_reduce.amax scatter_reduce.amin scatter_reduce.mean scatter_reduce.prod scatter_reduce.sum
select select_scatter sgn short sigmoid sign signbit sin sinc sinh slice slice_scatter softmax
softmax.with_dtype sort special.entr special.ndtr special.xlog1py split split.list_args
split_with_sizes split_with_sizes_copy sqrt square squeeze squeeze.multiple squeeze_copy stack std
std.unbiased std_mean std_mean.unbiased sub sum sum_to_size t t_copy take_along_dim tan tanh
tensor_split tensordot tile to topk torch.ops.aten._safe_softmax.default
torch.ops.aten._scaled_dot_product_flash_attention_for_cpu trace transpose transpose_copy trapezoid
trapz tril triu true_divide trunc unbind unbind_copy unflatten unfold unfold_copy unsafe_chunk
unsafe_split unsqueeze unsqueeze_copy var var.unbiased var_mean var_mean.unbiased vdot view view_as
view_copy vsplit vstack where xlogy zero_ zeros zeros_like
"""
LOWERED = _NAMES.split()
