#include "device/cpu/primitive_builder.h"

namespace greenroom::cpu {
namespace {

Result<BuiltKernel> Build(const KernelRequest& request, const Context& context) {
  const Dims& dims = request.output().dims;
  const std::int64_t count = ElementCount(dims);
  PrimitiveBuilder builder(request, context, 0.4 * static_cast<double>(count));
  // Rows are independent, so they may lie in any order.
  const Slabs slabs = Slabs::Around(request.layouts[0], {std::ssize(dims) - 1}, /*innermost=*/true);
  const dnnl::memory::desc rows = Describe(Layout::Dense({slabs.outer, slabs.length}));
  builder.Read(DNNL_ARG_SRC, 0, slabs.layout, rows);
  builder.Write(DNNL_ARG_DST, slabs.layout, rows);
  builder.AllowInPlace();
  auto flags = dnnl::normalization_flags::none;
  if (request.has(1)) {
    const Layout vector = Layout::Dense({slabs.length});
    builder.Read(DNNL_ARG_SCALE, 1, vector, Describe(vector));
    builder.Read(DNNL_ARG_SHIFT, 2, vector, Describe(vector));
    flags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;
  }
  return builder.Finish(dnnl::layer_normalization_forward::primitive_desc(
      builder.engine(), dnnl::prop_kind::forward_inference, rows, rows,
      request.node.Float("epsilon"), flags, builder.attributes()));
}

}  // namespace

KernelDef LayerNormKernel() {
  return {[](const Graph& graph, const Node& node) {
            return InputType(graph, node) == DType::kFloat32;
          },
          Build};
}

}  // namespace greenroom::cpu
