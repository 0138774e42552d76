// Matmuls of floats of up to 32 bits, on cuBLASLt.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "base/errors.h"
#include "device/cuda/device_code/gemm_parameters.h"
#include "device/cuda/kernels/epilogue.h"
#include "device/cuda/kernels/gemm_arrangement.h"
#include "device/cuda/kernels/grid.h"
#include "device/cuda/kernels/make_geometry.h"
#include "graph/kernel_ops/kernel_ops.h"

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

bool SupportsMatMul(const Graph& graph, const Node& node) {
  const Dims& out = graph.type(node.outputs[0]).dims;
  const std::int64_t longest =
      std::max({out[out.size() - 2], out.back(), graph.type(node.inputs[0]).dims.back()});
  return TakesOneFloatType(graph, node) && CublasEpilogue(node).has_value() &&
         longest <= std::numeric_limits<std::int32_t>::max();
}

StridedMatrices MatricesOf(const MatrixStack& stack) {
  return {nullptr, stack.batch_stride, stack.column_major ? 1 : stack.pitch,
          stack.column_major ? stack.pitch : 1};
}

GemmParameters ParametersOf(const GemmProblem& problem) {
  return {.dtype = problem.dtype,
          .count = problem.batch * problem.output.rows * problem.output.columns,
          .rows = MakeDivisor(problem.output.rows),
          .columns = MakeDivisor(problem.output.columns),
          .depth = problem.a.columns,
          .a = MatricesOf(problem.a),
          .b = MatricesOf(problem.b),
          .output_batch_stride = problem.output.batch_stride,
          .output_row_stride = problem.output.pitch};
}

struct MatMulLaunch {
  std::optional<CublasGemm> cublas;
  bool fuses = false;  // Whether that does the epilogue.
  Grid direct;
  GemmParameters parameters;
  std::array<Layout, 3> calls;
  std::optional<ElementwiseLaunch> pass;

  Status operator()(const LaunchArgs& args) const {
    // cuBLASLt may decline only now what it accepted when it was asked.
    if (cublas) {
      Status launched = ForEachCall(args, [&](const CublasGemm::Addresses& addresses) {
        return cublas->Launch(TargetOf(args).cuda_stream(), addresses);
      });
      if (launched.ok() && pass && !fuses) return (*pass)(args);
      if (launched.code() != StatusCode::kUnsupported) return launched;
    }
    GR_TRY(ForEachCall(args, [&](const CublasGemm::Addresses& addresses) {
      GemmParameters bound = parameters;
      bound.a.data = addresses.a;
      bound.b.data = addresses.b;
      bound.output = addresses.output;
      return direct.Launch(args, bound);
    }));
    return pass ? (*pass)(args) : Status();
  }

  template <class Launch>
  Status ForEachCall(const LaunchArgs& args, const Launch& launch) const {
    constexpr size_t kResidual = kernel_op::kFirstEpilogueInput;
    const bool adds_residual = fuses && args.inputs.size() > kResidual;
    for (std::int64_t call = 0; call < ElementCount(calls[0].dims); ++call) {
      const auto start = [&](size_t operand) {
        return calls[operand].PositionOf(call) *
               static_cast<std::int64_t>(SizeOf(parameters.dtype));
      };
      GR_TRY(launch({.a = args.in<std::byte>(0) + start(0),
                     .b = args.in<std::byte>(1) + start(1),
                     .bias = fuses ? args.inputs[kBiasInput] : nullptr,
                     .residual = adds_residual ? args.in<std::byte>(kResidual) + start(2) : nullptr,
                     .output = args.out<std::byte>() + start(2),
                     .workspace = args.workspace}));
    }
    return {};
  }
};

// Its ReLU turns NaN into 0, and its GELU uses the hardware's tanh, which is only as exact as TF32.
bool IsFaithful(cublasLtEpilogue_t epilogue, DType dtype, const Gpu& gpu) {
  if (epilogue == CUBLASLT_EPILOGUE_RELU || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS) return false;
  return (epilogue != CUBLASLT_EPILOGUE_GELU && epilogue != CUBLASLT_EPILOGUE_GELU_BIAS) ||
         dtype != DType::kFloat32 || gpu.tf32().products;
}

Result<std::optional<CublasGemm>> TryCublas(Gpu& gpu, const GemmProblem& problem) {
  Result<CublasGemm> product = CublasGemm::Prepare(gpu, problem);
  if (product.status().code() == StatusCode::kUnsupported) return std::optional<CublasGemm>();
  GR_TRY(product.status());
  return std::optional(*std::move(product));
}

Result<BuiltKernel> BuildMatMul(const KernelRequest& request, const BuildContext& context) {
  const TensorType& output = request.output();
  GemmArrangement arrangement =
      GemmArrangement::For(request.layouts[0], request.layouts[1], output);
  const double products = static_cast<double>(ElementCount(output.dims)) *
                          static_cast<double>(arrangement.problem.a.columns);
  KernelPlan plan{.inputs = {arrangement.a, arrangement.b},
                  .outputs = {Layout::Dense(output.dims)},
                  .nanoseconds = RoughNanoseconds(request, products)};
  PlanEpilogueInputs(request, plan);

  const GemmParameters parameters = ParametersOf(arrangement.problem);
  GR_ASSIGN(Grid direct, Grid::For(context.gpu, "MultiplyDirectly", parameters.count));
  MatMulLaunch launch{
      .direct = std::move(direct), .parameters = parameters, .calls = std::move(arrangement.calls)};
  GR_ASSIGN(launch.pass,
            PrepareEpiloguePass(request, context.gpu, plan.outputs[0], output.dims.size() - 1));
  GemmProblem fused = arrangement.problem;
  fused.epilogue = CublasEpilogue(request.node).value_or(CUBLASLT_EPILOGUE_DEFAULT);
  if (IsFaithful(fused.epilogue, output.dtype, context.gpu)) {
    GR_ASSIGN(launch.cublas, TryCublas(context.gpu, fused));
  }
  launch.fuses = launch.cublas.has_value();
  if (!launch.fuses) {
    GR_ASSIGN(launch.cublas, TryCublas(context.gpu, arrangement.problem));
  }
  plan.implementation = launch.cublas ? "cuBLASLt" : "cuda direct";
  if (launch.pass && !launch.fuses) plan.implementation += " + epilogue";
  if (launch.cublas) plan.workspace = launch.cublas->workspace();
  return MakeKernel(std::move(plan), std::move(launch));
}

}  // namespace

KernelDef MatMulKernel() { return {SupportsMatMul, BuildMatMul}; }

}  // namespace greenroom::cuda
