// Convolutions and the gradients of their inputs: the choice of a kernel, oneDNN's for float32
// where none of ours suits, and a plain loop for float64. Activations are channels last from one
// layer to the next.

#include <numeric>

#include "base/errors.h"
#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/conv/winograd.h"
#include "device/cpu/gemm/amx_gemm.h"
#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/runtime/primitive_builder.h"
#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

bool SupportsConvolution(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  if (input.dims.size() > 5) return false;
  if (input.dtype == DType::kFloat64) return node.expression.code.empty();
  return input.dtype == DType::kFloat32 && Epilogue<float>::Supports(node);
}

// Whether each input element spreads over a window of the output.
bool Spreads(const Node& node) { return node.op != kernel_op::kConv; }

double MultiplyAdds(const KernelRequest& request) {
  const Dims& weights = request.input(1).dims;
  const TensorType& positions = Spreads(request.node) ? request.input(0) : request.output();
  return static_cast<double>(ElementCount(positions.dims)) *
         static_cast<double>(ElementCount(weights)) / static_cast<double>(weights[0]);
}

// ONNX's weights as oneDNN's [groups, outputs, inputs, ...], with no first axis for one group.
Layout ArrangeWeights(Layout weights, std::int64_t groups, bool transposed) {
  if (groups > 1) {
    weights.dims[0] /= groups;
    weights.strides.insert(weights.strides.begin(), weights.strides[0] * weights.dims[0]);
    weights.dims.insert(weights.dims.begin(), groups);
  }
  Dims order = AllAxes(weights.rank());
  const size_t first = groups > 1 ? 1 : 0;
  if (transposed) std::swap(order[first], order[first + 1]);
  return weights.Transposed(order);
}

Result<BuiltKernel> BuildPrimitive(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const bool gradient = node.op == kernel_op::kConvInputGrad;
  const bool transposed = node.op == kernel_op::kConvTranspose;
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  PrimitiveBuilder builder(
      request, context, MultiplyAdds(request) / 30 + 0.2 * static_cast<double>(ElementCount(out)));
  const dnnl::memory::desc source = DescribeChannelsLast(in);
  const dnnl::memory::desc target = DescribeChannelsLast(out);
  builder.Read(gradient ? DNNL_ARG_DIFF_DST : DNNL_ARG_SRC, 0, Layout::ChannelsLast(in), source);
  builder.Write(gradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_DST, Layout::ChannelsLast(out), target);
  builder.AddEpilogue(Layout::ChannelsLast(out), target);
  dnnl::memory::desc bias;
  if (request.has(2)) {
    bias = Describe(Layout::Dense({out[1]}));
    builder.Read(DNNL_ARG_BIAS, 2, Layout::Dense(request.input(2).dims), bias);
  }
  const auto arrange = [groups = node.Int("group"), transposed](const Layout& layout) {
    return ArrangeWeights(layout, groups, transposed);
  };
  const dnnl::memory::desc weights = AnyFormat(arrange(request.layouts[1]).dims);
  const Dims& strides = node.Ints("strides");
  const Dims gaps = Gaps(node.Ints("dilations"));
  const Dims& before = node.Ints("pads_begin");
  const Dims& after = node.Ints("pads_end");
  const auto finish = [&](const auto& primitive) -> Result<BuiltKernel> {
    if (!primitive) return Unsupported("oneDNN has no convolution of this shape and padding");
    builder.ReadWeights(arrange, primitive.weights_desc());
    return builder.Finish(primitive);
  };
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  constexpr bool kAllowEmpty = true;
  if (transposed) {
    return finish(dnnl::deconvolution_forward::primitive_desc(
        builder.engine(), kInference, dnnl::algorithm::deconvolution_direct, source, weights, bias,
        target, strides, gaps, before, after, builder.attributes(), kAllowEmpty));
  }
  const dnnl::convolution_forward::primitive_desc forward(
      builder.engine(), gradient ? dnnl::prop_kind::forward_training : kInference, kDirect,
      gradient ? target : source, weights, bias, gradient ? source : target, strides, gaps, before,
      after, builder.attributes(), kAllowEmpty);
  if (!gradient || !forward) return finish(forward);
  return finish(dnnl::convolution_backward_data::primitive_desc(
      builder.engine(), kDirect, target, weights, source, strides, gaps, before, after, forward,
      builder.attributes(), kAllowEmpty));
}

// The windows lie in the wide tensor, and there is one for each position of the narrow one.
struct Float64Convolution {
  WindowAxes axes;
  std::int64_t groups;
  std::int64_t wide_channels;  // Of one group.
  std::int64_t narrow_channels;
  bool spreads;

  // `in` and `out` are one image, and the weights are channels last.
  void AddImage(const double* in, const double* weights, double* out) const {
    const std::int64_t taps = TapCount(axes);
    for (std::int64_t position = 0; position < OutputCount(axes); ++position) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::int64_t inside = InputPosition(axes, position, tap);
        for (std::int64_t c = 0; inside >= 0 && c < groups * narrow_channels; ++c) {
          const double* const row = weights + (c * taps + tap) * wide_channels;
          const std::int64_t wide = (inside * groups + c / narrow_channels) * wide_channels;
          const std::int64_t narrow = position * groups * narrow_channels + c;
          if (spreads) {
            for (std::int64_t i = 0; i < wide_channels; ++i) out[wide + i] += in[narrow] * row[i];
          } else {
            out[narrow] += std::inner_product(row, row + wide_channels, in + wide, 0.0);
          }
        }
      }
    }
  }
};

BuiltKernel BuildLoop(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  const Dims& weights = request.input(1).dims;
  const Float64Convolution convolution{
      Spreads(node) ? ReadWindowAxes(node, out, in) : ReadWindowAxes(node, in, out),
      node.Int("group"), weights[1], weights[0] / node.Int("group"), Spreads(node)};
  KernelPlan plan = DensePlan(request, "scalar");
  plan.inputs[0] = Layout::ChannelsLast(in);
  plan.inputs[1] = Layout::ChannelsLast(weights);
  plan.outputs[0] = Layout::ChannelsLast(out);
  const WorkSplit split(context, in[0], MultiplyAdds(request), plan);
  return MakeKernel(
      std::move(plan), [=, in_size = ElementCount(in) / in[0], out_size = ElementCount(out) / in[0],
                        channels = out[1], biased = request.has(2)](const LaunchArgs& args) {
        split.RunEach([&](int /*part*/, std::int64_t image) {
          double* const sums = args.out<double>() + image * out_size;
          for (std::int64_t i = 0; i < out_size; ++i) {
            sums[i] = biased ? args.in<double>(2)[i % channels] : 0;
          }
          convolution.AddImage(args.in<double>(0) + image * in_size, args.in<double>(1), sums);
        });
        return Status();
      });
}

Result<BuiltKernel> BuildConvolution(const KernelRequest& request, const Context& context) {
  const bool single = request.output().dtype == DType::kFloat32;
  if (request.constant(1) == nullptr) {
    if (SuitsWinograd(request)) return BuildWinograd(request, context);
  } else if (single && request.node.op == kernel_op::kConv) {
    if (SuitsDepthwise(request)) return BuildDepthwise(request, context);
    // Only AMX gains more from rounding than Winograd's method does without.
    const bool is_direct =
        request.node.attributes.contains(kernel_op::kRoundsToBfloat16) && amx::IsUsable();
    if (!is_direct && SuitsWinograd(request)) return BuildPackedWinograd(request, context);
    if (request.node.Int("group") == 1) return BuildPackedConvolution(request, context);
  }
  if (!single) return BuildLoop(request, context);
  return BuildPrimitive(request, context);
}

}  // namespace

KernelDef ConvolutionKernel() { return {SupportsConvolution, BuildConvolution}; }

}  // namespace greenroom::cpu
