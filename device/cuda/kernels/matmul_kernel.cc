// Matrix products of floats of up to 32 bits, on cuBLASLt.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "base/errors.h"
#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/product_arrangement.h"
#include "graph/kernel_ops.h"

namespace greenroom::cuda {
namespace {

// cuBLASLt's GELU is the approximation by tanh, so the exact one is not among these.
std::optional<cublasLtEpilogue_t> CublasEpilogue(const Node& node) {
  const std::optional<SimpleEpilogue> simple = SimpleEpilogue::Of(node);
  if (!simple) return std::nullopt;
  const bool bias = node.inputs[kBiasInput].valid();
  switch (simple->activation.opcode) {
    case Opcode::kIdentity:
      return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    case Opcode::kRelu:
      return bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Opcode::kGeluTanh:
      return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default:
      return std::nullopt;
  }
}

bool Supports(const Graph& graph, const Node& node) {
  const Dims& out = graph.type(node.outputs[0]).dims;
  const std::int64_t longest =
      std::max({out[out.size() - 2], out.back(), graph.type(node.inputs[0]).dims.back()});
  return TakesOneFloatType(graph, node) && CublasEpilogue(node).has_value() &&
         longest <= std::numeric_limits<std::int32_t>::max();
}

struct MatMulLaunch {
  CublasProduct product;
  std::array<Layout, 3> calls;
  std::int64_t element_size;
  std::optional<ElementwiseLaunch> pass;  // If cuBLASLt does not do the epilogue.

  Status operator()(const LaunchArgs& args) const {
    constexpr size_t kResidual = kernel_op::kFirstEpilogueInput;
    const bool adds_residual = !pass && args.inputs.size() > kResidual;
    for (std::int64_t call = 0; call < ElementCount(calls[0].dims); ++call) {
      const auto start = [&](size_t operand) {
        return calls[operand].PositionOf(call) * element_size;
      };
      GR_TRY(product.Launch(
          TargetOf(args).cuda_stream(),
          {.a = args.in<std::byte>(0) + start(0),
           .b = args.in<std::byte>(1) + start(1),
           .bias = pass ? nullptr : args.inputs[kBiasInput],
           .residual = adds_residual ? args.in<std::byte>(kResidual) + start(2) : nullptr,
           .output = args.out<std::byte>() + start(2),
           .workspace = args.workspace}));
    }
    return pass ? (*pass)(args) : Status();
  }
};

Result<BuiltKernel> Build(const KernelRequest& request, const BuildContext& context) {
  const TensorType& output = request.output();
  ProductArrangement arrangement =
      ProductArrangement::For(request.layouts[0], request.layouts[1], output);
  const double products = static_cast<double>(ElementCount(output.dims)) *
                          static_cast<double>(arrangement.problem.a.columns);
  KernelPlan plan{.implementation = "cuBLASLt",
                  .inputs = {arrangement.a, arrangement.b},
                  .outputs = {Layout::Dense(output.dims)},
                  .nanoseconds = RoughNanoseconds(request, products)};
  PlanEpilogueInputs(request, plan);

  ProductProblem fused = arrangement.problem;
  fused.epilogue = CublasEpilogue(request.node).value_or(CUBLASLT_EPILOGUE_DEFAULT);
  // Its GELU uses the hardware's tanh, which is only as exact as TF32.
  const bool too_rough =
      (fused.epilogue == CUBLASLT_EPILOGUE_GELU || fused.epilogue == CUBLASLT_EPILOGUE_GELU_BIAS) &&
      output.dtype == DType::kFloat32 && !context.gpu.allows_tf32();
  Result<CublasProduct> product = too_rough ? Unsupported("its GELU is not exact enough")
                                            : CublasProduct::Prepare(context.gpu, fused);
  std::optional<ElementwiseLaunch> pass;
  if (product.status().code() == StatusCode::kUnsupported) {
    product = CublasProduct::Prepare(context.gpu, arrangement.problem);
    GR_ASSIGN(pass,
              PrepareEpiloguePass(request, context.gpu, plan.outputs[0], output.dims.size() - 1));
    plan.implementation += " + epilogue";
  }
  GR_TRY(product.status());
  plan.workspace = product->workspace();
  return MakeKernel(std::move(plan),
                    MatMulLaunch{*std::move(product), std::move(arrangement.calls),
                                 static_cast<std::int64_t>(SizeOf(output.dtype)), std::move(pass)});
}

}  // namespace

KernelDef MatMulKernel() { return {Supports, Build}; }

}  // namespace greenroom::cuda
