// Convolutions and pools on oneDNN. Activations are channels last from one layer to the next.

#include "base/errors.h"
#include "device/cpu/primitive_builder.h"
#include "graph/kernel_ops.h"

namespace greenroom::cpu {
namespace {

constexpr dnnl::prop_kind kInference = dnnl::prop_kind::forward_inference;

bool Supports(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  return input.dtype == DType::kFloat32 && input.dims.size() <= 5 && SupportsEpilogue(node);
}

void BindActivations(PrimitiveBuilder& builder, const KernelRequest& request) {
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  builder.Read(DNNL_ARG_SRC, 0, Layout::ChannelsLast(in), DescribeChannelsLast(in));
  builder.Write(Layout::ChannelsLast(out), DescribeChannelsLast(out));
  builder.AddEpilogue(Layout::ChannelsLast(out), DescribeChannelsLast(out));
}

// ONNX's dense weights as oneDNN's [groups, outputs, inputs, ...], with no first axis for one
// group.
Layout ArrangeWeights(const Layout& weights, std::int64_t groups, bool transposed) {
  Dims dims = weights.dims;
  dims[0] /= groups;
  if (groups > 1) dims.insert(dims.begin(), groups);
  Dims order = AllAxes(dims.size());
  const size_t first = groups > 1 ? 1 : 0;
  if (transposed) std::swap(order[first], order[first + 1]);
  return Layout::Dense(dims).Transposed(order);
}

Result<BuiltKernel> BuildConvolution(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const bool transposed = node.op == kernel_op::kConvTranspose;
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  const Dims& weights = request.input(1).dims;
  const double products = static_cast<double>(ElementCount(transposed ? in : out)) *
                          static_cast<double>(ElementCount(weights)) /
                          static_cast<double>(weights[0]);
  PrimitiveBuilder builder(request, context,
                           products / 30 + 0.2 * static_cast<double>(ElementCount(out)));
  BindActivations(builder, request);

  dnnl::memory::desc bias;
  if (request.has(2)) {
    bias = Describe(Layout::Dense({out[1]}));
    builder.Read(DNNL_ARG_BIAS, 2, Layout::Dense(request.input(2).dims), bias);
  }
  const auto arrange = [groups = node.Int("group"), transposed](const Layout& layout) {
    return ArrangeWeights(layout, groups, transposed);
  };
  const auto finish = [&]<class Primitive>(dnnl::algorithm algorithm) -> Result<BuiltKernel> {
    const typename Primitive::primitive_desc primitive(
        builder.engine(), kInference, algorithm, DescribeChannelsLast(in),
        AnyFormat(arrange(request.layouts[1]).dims), bias, DescribeChannelsLast(out),
        node.Ints("strides"), Gaps(node.Ints("dilations")), node.Ints("pads_begin"),
        node.Ints("pads_end"), builder.attributes(),
        /*allow_empty=*/true);
    if (!primitive) return Unsupported("oneDNN has no convolution of this shape and padding");
    builder.ReadWeights(arrange, primitive.weights_desc());
    return builder.Finish(primitive);
  };
  return transposed
             ? finish.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
             : finish.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
}

Result<BuiltKernel> BuildPool(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const Dims& out = request.output().dims;
  double reads = static_cast<double>(ElementCount(out));
  for (const std::int64_t extent : node.Ints("kernel_shape")) reads *= static_cast<double>(extent);
  PrimitiveBuilder builder(request, context, reads / 8);
  BindActivations(builder, request);
  auto algorithm = node.Int("count_include_pad") != 0
                       ? dnnl::algorithm::pooling_avg_include_padding
                       : dnnl::algorithm::pooling_avg_exclude_padding;
  if (node.op == kernel_op::kMaxPool) algorithm = dnnl::algorithm::pooling_max;
  const dnnl::pooling_forward::primitive_desc primitive(
      builder.engine(), kInference, algorithm, DescribeChannelsLast(request.input(0).dims),
      DescribeChannelsLast(out), node.Ints("strides"), node.Ints("kernel_shape"),
      Gaps(node.Ints("dilations")), node.Ints("pads_begin"), node.Ints("pads_end"),
      builder.attributes(), /*allow_empty=*/true);
  if (!primitive) return Unsupported("oneDNN has no pool of this shape and padding");
  return builder.Finish(primitive);
}

}  // namespace

KernelDef ConvolutionKernel() { return {Supports, BuildConvolution}; }
KernelDef PoolKernel() { return {Supports, BuildPool}; }

}  // namespace greenroom::cpu
