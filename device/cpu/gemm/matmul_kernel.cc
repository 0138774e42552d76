// Matmuls: the choice between packed weights, tiles and oneDNN, and a plain loop for
// integers.

#include "base/errors.h"
#include "device/cpu/gemm/bfloat16_matmul.h"
#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "device/cpu/gemm/tiled_matmul.h"
#include "device/cpu/runtime/primitive_builder.h"

namespace greenroom::cpu {
namespace {

bool Supports(const Graph& graph, const Node& node) {
  if (InputType(graph, node) == DType::kFloat32) return Epilogue<float>::Supports(node);
  if (InputType(graph, node) == DType::kFloat64) return Epilogue<double>::Supports(node);
  const DType dtype = InputType(graph, node);
  return (IsComputeType(dtype) || dtype == DType::kBFloat16) && !node.inputs[2].valid() &&
         node.expression.code.empty();
}

double MultiplyAdds(const KernelRequest& request) {
  return static_cast<double>(ElementCount(request.output().dims)) *
         static_cast<double>(request.input(0).dims.back());
}

// Whether the elements are distinct, in ascending memory, and contiguous along a matrix axis.
bool IsMatrixStack(const Layout& layout) {
  const size_t rank = layout.rank();
  std::int64_t extent = 1;
  const Dims order = layout.MemoryOrder();
  for (size_t i = rank; i-- > 0;) {
    const auto axis = static_cast<size_t>(order[i]);
    if (layout.dims[axis] == 1) continue;
    const std::int64_t stride = layout.strides[axis];
    if (stride < extent || (extent == 1 && (stride != 1 || axis + 2 < rank)))
      return layout.IsDense();
    extent = stride * layout.dims[axis];
  }
  return true;
}

// The shapes that oneDNN sees. With one right-hand matrix the left's leading axes become rows;
// otherwise the leading axes of size 1 are dropped.
Dims OnednnShape(const KernelRequest& request, const Dims& dims) {
  if (request.input(1).dims.size() == 2) return {ElementCount(dims) / dims.back(), dims.back()};
  const Dims& out = request.output().dims;
  Dims shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (axis + 2 >= dims.size() || out[axis] > 1) shape.push_back(dims[axis]);
  }
  return shape;
}

// With `strided`, it reads views such as attention's transposed heads where they lie, and declines
// if only oneDNN's slow reference code can.
Result<BuiltKernel> BuildPrimitive(const KernelRequest& request, const Context& context,
                                   bool strided) {
  const Dims& out = request.output().dims;
  const Dims out_shape = OnednnShape(request, out);
  if (out_shape.size() > DNNL_MAX_NDIMS) {
    return Unsupported("it has more than {} batch dimensions", DNNL_MAX_NDIMS - 2);
  }
  const auto weights = static_cast<double>(ElementCount(request.input(1).dims));
  PrimitiveBuilder builder(request, context, MultiplyAdds(request) / 35 + weights / 8);
  const auto read = [&](int argument, size_t input) {
    Layout layout = request.layouts[input];
    const Dims shape = OnednnShape(request, layout.dims);
    std::optional<Layout> view = layout.Reshaped(shape);
    if (!strided || !view || !IsMatrixStack(*view)) {
      layout = Layout::Dense(layout.dims);
      view = Layout::Dense(shape);
    }
    dnnl::memory::desc memory = Describe(*view);
    builder.Read(argument, input, std::move(layout), memory);
    return memory;
  };
  const dnnl::memory::desc a = read(DNNL_ARG_SRC, 0);
  const dnnl::memory::desc b = read(DNNL_ARG_WEIGHTS, 1);
  const dnnl::memory::desc product = Describe(Layout::Dense(out_shape));
  builder.Write(DNNL_ARG_DST, Layout::Dense(out), product);
  builder.AddEpilogue(Layout::Dense(out), product);
  dnnl::memory::desc bias;
  if (request.has(2)) {
    Dims shape(out_shape.size(), 1);
    shape.back() = out.back();
    bias = Describe(Layout::Dense(shape));
    builder.Read(DNNL_ARG_BIAS, 2, Layout::Dense(request.input(2).dims), bias);
  }

  const dnnl::matmul::primitive_desc primitive(builder.engine(), a, b, bias, product,
                                               builder.attributes(),
                                               /*allow_empty=*/true);
  if (!primitive || (strided && std::string_view(primitive.impl_info_str()).starts_with("ref"))) {
    return Unsupported("oneDNN has no product of this shape");
  }
  return builder.Finish(primitive);
}

// Integers multiply as unsigned, so that an overflow wraps.
BuiltKernel BuildLoop(const KernelRequest& request, const Context& context) {
  using T = std::uint64_t;
  const Dims& out = request.output().dims;
  const Layout a = Layout::Dense(request.input(0).dims);
  const Layout b = Layout::Dense(request.input(1).dims);
  const std::int64_t depth = a.dims.back();
  const std::int64_t columns = out.back();
  // For each row of the output, where its row of `a` and its matrix of `b` start.
  Dims rows = out;
  rows.back() = 1;
  const Layout a_rows = a.Sliced(a.rank() - 1, 0, 1, 1).BroadcastTo(rows);
  const Layout b_matrices =
      b.Sliced(b.rank() - 1, 0, 1, 1).Sliced(b.rank() - 2, 0, 1, 1).BroadcastTo(rows);
  KernelPlan plan{"scalar", {a, b, {}}, {Layout::Dense(out)}};
  const WorkSplit split(context, ElementCount(rows), MultiplyAdds(request) / 2, plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        const T* const left = args.in<T>(0) + a_rows.PositionOf(row);
        const T* const right = args.in<T>(1) + b_matrices.PositionOf(row);
        T* const sums = args.out<T>() + row * columns;
        std::fill_n(sums, columns, 0);
        for (std::int64_t k = 0; k < depth; ++k) {
          for (std::int64_t j = 0; j < columns; ++j) sums[j] += left[k] * right[k * columns + j];
        }
      }
    });
    return Status();
  });
}

bool PrefersOnednn(const KernelRequest& request) {
  const Dims shape = OnednnShape(request, request.output().dims);
  // Our tiles would be mostly padding for a large matmul with a vector.
  const bool thin = shape.back() < 8 || shape[shape.size() - 2] < 4;
  // It would generate code for each size.
  return thin && !request.resizable && MultiplyAdds(request) > 1 << 16 &&
         request.output().dtype == DType::kFloat32;
}

Result<BuiltKernel> BuildMatMul(const KernelRequest& request, const Context& context) {
  if (!IsFloat(request.output().dtype)) return BuildLoop(request, context);
  if (request.output().dtype == DType::kBFloat16) return BuildBfloat16MatMul(request, context);
  if (SuitsPackedMatMul(request.graph, request.node)) return BuildPackedMatMul(request, context);
  if (PrefersOnednn(request)) {
    for (const bool strided : {true, false}) {
      Result<BuiltKernel> built = BuildPrimitive(request, context, strided);
      if (built.ok()) return built;
    }
  }
  return BuildTiledMatMul(request, context);
}

}  // namespace

KernelDef MatMulKernel() { return {Supports, BuildMatMul}; }

}  // namespace greenroom::cpu
