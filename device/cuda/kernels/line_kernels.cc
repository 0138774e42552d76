// Kernels that work along an axis, wherever in a dense tensor that axis lies.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string>
#include <type_traits>

#include "device/cuda/device_code/line_parameters.h"
#include "device/cuda/kernels/grid.h"
#include "device/cuda/kernels/make_geometry.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cuda {
namespace {

// A longer reduction takes two passes, so that many blocks share it and no sum runs long.
constexpr std::int64_t kMostVectorsToReduce = 32;

bool TakesFloatsOr64Bits(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  return IsFloat(dtype) || SizeOf(dtype) == 8;
}

DType ComputeType(const KernelRequest& request) { return ComputeTypeFor(request.input(0).dtype); }

KernelPlan PlanFor(const KernelRequest& request, const Slabs& slabs, std::string implementation) {
  KernelPlan plan{.implementation = std::move(implementation),
                  .inputs = request.layouts,
                  .outputs = {Layout::DenseInOrder(request.output().dims, slabs.order)},
                  .nanoseconds = RoughNanoseconds(request)};
  plan.inputs[0] = slabs.layout;
  return plan;
}

LineOperands OperandsFor(const KernelRequest& request, const Slabs& slabs,
                         std::int64_t most_vectors = kWholeLines) {
  return {.input_dtype = request.input(0).dtype,
          .output_dtype = request.output().dtype,
          .teams = MakeTeams(slabs, LanesOf(ComputeType(request)), most_vectors)};
}

template <class Parameters>
struct LineLaunch {
  Grid grid;
  Parameters prepared;

  Status Run(const LaunchArgs& args, const void* input, void* output) const {
    Parameters parameters = prepared;
    parameters.operands.input = input;
    parameters.operands.output = output;
    if constexpr (std::is_same_v<Parameters, LayerNormParameters>) {
      parameters.scale = args.inputs.size() > 2 ? args.inputs[1] : nullptr;
      parameters.bias = args.inputs.size() > 2 ? args.inputs[2] : nullptr;
      if (args.outputs.size() > 2) {
        parameters.mean = args.out<float>(1);
        parameters.rstd = args.out<float>(2);
      }
    }
    return grid.Launch(args, parameters);
  }
  Status operator()(const LaunchArgs& args) const {
    return Run(args, args.inputs[0], args.outputs[0]);
  }
};

template <class Parameters>
Result<LineLaunch<Parameters>> Prepare(Gpu& gpu, const std::string& kernel,
                                       const Parameters& parameters) {
  const Teams& teams = parameters.operands.teams;
  const std::int64_t least = std::is_same_v<Parameters, CumSumParameters> ? kBlockThreads : 1;
  GR_ASSIGN(Grid grid, Grid::For(gpu, kernel, std::max(least, teams.lines * teams.members)));
  return LineLaunch<Parameters>{std::move(grid), parameters};
}

// A kernel of one pass along `axis`.
template <class Parameters>
Result<BuiltKernel> BuildAlong(const KernelRequest& request, Gpu& gpu, std::int64_t axis,
                               const std::string& kernel, Parameters parameters) {
  const Slabs slabs = Slabs::Around(request.layouts[0], {axis});
  parameters.operands = OperandsFor(request, slabs);
  GR_ASSIGN(LineLaunch<Parameters> launch, Prepare(gpu, kernel, parameters));
  KernelPlan plan = PlanFor(request, slabs, "cuda " + kernel);
  // A thread overwrites only the elements that it has read itself, in its last pass.
  if (std::is_same_v<Parameters, SoftmaxParameters> ||
      std::is_same_v<Parameters, LayerNormParameters>) {
    plan.reuses = {{0, 0}};
  }
  return MakeKernel(std::move(plan), std::move(launch));
}

template <class T>
T IdentityOf(Opcode opcode) {
  using Limits = std::numeric_limits<T>;
  if (opcode == Opcode::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (opcode == Opcode::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  // Adding a positive zero would change the sign of a negative one.
  return opcode == Opcode::kMul ? T{1} : -T{0};
}

std::uint64_t IdentityBits(Opcode opcode, DType compute) {
  if (compute == DType::kFloat32) return std::bit_cast<std::uint32_t>(IdentityOf<float>(opcode));
  if (compute == DType::kFloat64) return std::bit_cast<std::uint64_t>(IdentityOf<double>(opcode));
  if (compute == DType::kUint64) return IdentityOf<std::uint64_t>(opcode);
  return std::bit_cast<std::uint64_t>(IdentityOf<std::int64_t>(opcode));
}

Result<BuiltKernel> BuildReduce(const KernelRequest& request, const BuildContext& context) {
  const auto reduction = static_cast<Reduction>(request.node.Int("reduction"));
  const Opcode opcode = CombiningOpcode(reduction);
  const DType compute = ComputeType(request);
  const std::string kernel = TypedKernel("Reduce", compute);
  const Slabs slabs = Slabs::Around(request.layouts[0], request.node.Ints("axes"));
  KernelPlan plan = PlanFor(request, slabs, "cuda " + kernel);
  const ReduceParameters whole{OperandsFor(request, slabs, kMostVectorsToReduce), opcode,
                               IdentityBits(opcode, compute),
                               reduction == Reduction::kMean ? slabs.length : 1};
  const Teams& teams = whole.operands.teams;
  if (teams.parts.value == 1) {
    GR_ASSIGN(auto launch, Prepare(context.gpu, kernel, whole));
    return MakeKernel(std::move(plan), std::move(launch));
  }

  // The first pass leaves one total for each part in the workspace, in the compute type.
  plan.workspace = TensorType{compute, {teams.lines}}.bytes();
  plan.nanoseconds += RoughNanoseconds(plan.workspace);
  ReduceParameters of_parts = whole;
  of_parts.operands.output_dtype = compute;
  of_parts.divisor = 1;
  ReduceParameters of_totals = whole;
  of_totals.operands = OperandsFor(
      request, {.outer = slabs.outer, .length = teams.parts.value, .inner = slabs.inner});
  of_totals.operands.input_dtype = compute;
  GR_ASSIGN(auto first, Prepare(context.gpu, kernel, of_parts));
  GR_ASSIGN(auto second, Prepare(context.gpu, kernel, of_totals));
  return MakeKernel(std::move(plan),
                    [first = std::move(first), second = std::move(second)](const LaunchArgs& args) {
                      GR_TRY(first.Run(args, args.inputs[0], args.workspace));
                      return second.Run(args, args.workspace, args.outputs[0]);
                    });
}

Result<BuiltKernel> BuildArgReduce(const KernelRequest& request, const BuildContext& context) {
  const Node& node = request.node;
  return BuildAlong(request, context.gpu, node.Int("axis"),
                    TypedKernel("ArgReduce", ComputeType(request)),
                    ArgReduceParameters{
                        .largest = static_cast<Reduction>(node.Int("reduction")) == Reduction::kMax,
                        .last_among_equals = node.Int("select_last_index") != 0});
}

Result<BuiltKernel> BuildCumSum(const KernelRequest& request, const BuildContext& context) {
  const DType compute = IsFloat(ComputeType(request)) ? ComputeType(request) : DType::kUint64;
  return BuildAlong(request, context.gpu, request.node.Int("axis"), TypedKernel("CumSum", compute),
                    CumSumParameters{.exclusive = request.node.Int("exclusive") != 0});
}

Result<BuiltKernel> BuildSoftmax(const KernelRequest& request, const BuildContext& context) {
  return BuildAlong(request, context.gpu, request.node.Int("axis"),
                    TypedKernel("Softmax", ComputeType(request)),
                    SoftmaxParameters{.log = request.node.Int("log") != 0});
}

Result<BuiltKernel> BuildLayerNorm(const KernelRequest& request, const BuildContext& context) {
  GR_ASSIGN(
      BuiltKernel built,
      BuildAlong(request, context.gpu, std::ssize(request.output().dims) - 1, "LayerNormFloat32",
                 LayerNormParameters{.vector_dtype = request.input(request.has(1) ? 1 : 0).dtype,
                                     .epsilon = request.node.Float("epsilon")}));
  for (const size_t vector : {1, 2}) {
    if (request.has(vector)) built.plan.inputs[vector] = Layout::Dense(request.input(vector).dims);
  }
  // Training's statistics follow the order of the lines.
  for (size_t i = 1; i < request.node.outputs.size(); ++i) {
    const Dims order =
        Slabs::Around(request.layouts[0], {std::ssize(request.output().dims) - 1}).order;
    built.plan.outputs.push_back(Layout::DenseInOrder(request.output(i).dims, order));
  }
  return built;
}

}  // namespace

KernelDef ReduceKernel() { return {TakesFloatsOr64Bits, BuildReduce}; }
KernelDef ArgReduceKernel() { return {TakesFloatsOr64Bits, BuildArgReduce}; }
KernelDef CumSumKernel() { return {TakesFloatsOr64Bits, BuildCumSum}; }
KernelDef SoftmaxKernel() { return {TakesFloats, BuildSoftmax}; }
KernelDef LayerNormKernel() { return {TakesOneFloatType, BuildLayerNorm}; }
KernelDef LayerNormTrainingKernel() { return {ComputesInFloat32, BuildLayerNorm}; }

}  // namespace greenroom::cuda
