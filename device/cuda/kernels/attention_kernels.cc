// Attention and its gradient. Heads are read where they lie, and a result is laid out like the
// operand that it belongs to, so tokens pass to and from the neighbouring products with no copy.
// cuDNN computes them where it can, and our own kernels do the rest.

#include <algorithm>
#include <optional>

#include "device/cuda/device_code/attention_parameters.h"
#include "device/cuda/kernels/cudnn_attention.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/passes.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cuda {
namespace {

// Dense, with the depth innermost and the other axes nested as in `model`.
Layout LaidOutLike(const Dims& dims, const Layout& model) {
  Dims order = model.MemoryOrder();
  std::ranges::stable_partition(order, [](std::int64_t axis) { return axis != 3; });
  return Layout::DenseInOrder(dims, order);
}

HeadMatrices MatricesOf(const Layout& layout) {
  HeadMatrices matrices{.rows = layout.dims[2], .columns = layout.dims[3], .served = 1};
  std::ranges::copy(layout.strides, matrices.strides);
  return matrices;
}

// Plans input `i`. Threads read along a head's rows, so those must be contiguous.
HeadMatrices Read(const KernelRequest& request, size_t i, KernelPlan& plan) {
  const Layout& given = request.layouts[i];
  plan.inputs[i] = given.strides[3] == 1 ? given : LaidOutLike(given.dims, given);
  return MatricesOf(plan.inputs[i]);
}

HeadMatrices Write(const KernelRequest& request, size_t i, size_t like, KernelPlan& plan) {
  plan.outputs[i] = LaidOutLike(request.output(i).dims, plan.inputs[like]);
  return MatricesOf(plan.outputs[i]);
}

AttentionBlocks BlocksFor(std::int64_t heads, std::int64_t rows, std::int64_t columns) {
  const std::int64_t down = DivideRoundingUp(rows, kAttentionTile);
  const std::int64_t across = DivideRoundingUp(columns, kAttentionTile);
  return {heads * down * across, MakeDivisor(down), MakeDivisor(across)};
}

// Which inputs an op has where. k and v follow q, and the key follows the mask.
struct Places {
  size_t q;
  size_t mask;
};
constexpr Places kForward = {0, 3};
constexpr Places kBackward = {1, 6};

// `products` counts the op's products of the scores' size.
AttentionParameters Describe(const KernelRequest& request, Places places, int products,
                             KernelPlan& plan) {
  const Node& node = request.node;
  const Dims& q = request.input(places.q).dims;
  const Dims scores = {q[0], q[1], q[2], request.input(places.q + 1).dims[2]};
  AttentionParameters p{.dtype = request.output().dtype,
                        .heads = MakeDivisor(q[1]),
                        .queries = MakeDivisor(q[2]),
                        .scale = node.Float("scale"),
                        .q = Read(request, places.q, plan),
                        .k = Read(request, places.q + 1, plan),
                        .v = Read(request, places.q + 2, plan)};
  p.k.served = static_cast<int>(q[1] / request.input(places.q + 1).dims[1]);
  p.v.served = static_cast<int>(q[1] / request.input(places.q + 2).dims[1]);
  if (node.op == kernel_op::kFusedAttention) {
    p.undefined =
        node.Int("zeroes_nan") != 0 ? UndefinedSoftmax::kAlwaysZero : UndefinedSoftmax::kNan;
  } else {
    p.causal = node.Int("causal") != 0;
    p.dropout = {.stream = static_cast<std::uint32_t>(node.Int("stream")),
                 .ratio = request.has(places.mask + 1) ? node.Float("ratio") : 0};
  }
  if (request.has(places.mask)) {
    plan.inputs[places.mask] = request.layouts[places.mask];
    p.mask = MatricesOf(request.layouts[places.mask].BroadcastTo(scores));
  }
  plan.nanoseconds = RoughNanoseconds(
      request, static_cast<double>(ElementCount(q)) * static_cast<double>(scores[3] * products));
  return p;
}

void Bind(AttentionParameters& p, const LaunchArgs& args, Places places) {
  const auto optional = [&](size_t i) { return i < args.inputs.size() ? args.inputs[i] : nullptr; };
  p.q.data = args.inputs[places.q];
  p.k.data = args.inputs[places.q + 1];
  p.v.data = args.inputs[places.q + 2];
  p.mask.data = optional(places.mask);
  p.dropout.key = static_cast<const std::int64_t*>(optional(places.mask + 1));
}

struct AttentionLaunch {
  AttentionParameters prepared;
  std::vector<Grid> ours;
  std::optional<CudnnAttention> cudnn;
  bool checks_cudnn = false;
  std::optional<Grid> find_doubts;
  Bytes own_workspace;  // cuDNN's follows it.

  Status AddPasses(Gpu& gpu, const std::vector<Pass>& passes) {
    for (const Pass& pass : passes) {
      GR_ASSIGN(Grid grid, Grid::For(gpu, pass.kernel, pass.threads));
      ours.push_back(std::move(grid));
    }
    return {};
  }

  // Returns how many floats the doubts take.
  Result<std::int64_t> PlanDoubts(Gpu& gpu, std::int64_t heads) {
    AttentionParameters& p = prepared;
    const std::int64_t across = DivideRoundingUp(
        std::max<std::int64_t>({p.q.columns, p.v.columns, 1}), LanesOf(DType::kFloat32));
    const std::int64_t rows =
        DivideRoundingUp(std::max<std::int64_t>({p.q.rows, p.k.rows, 1}), kDoubtsOfHead);
    p.vectors_in_row = MakeDivisor(across);
    p.doubt_lines =
        MakeTeams({.outer = heads * kDoubtsOfHead, .length = rows * across}, 1, kWholeLines);
    GR_ASSIGN(find_doubts, Grid::For(gpu, "AttentionDoubts", ThreadsOf(p.doubt_lines)));
    return heads * kDoubtsOfHead;
  }

  // `floats` are for the launch itself. What a range of shapes reserves must not depend on whether
  // cuDNN takes its largest.
  Status PlanCudnn(const KernelRequest& request, const BuildContext& context, std::int64_t floats,
                   KernelPlan& plan) {
    own_workspace = Bytes(floats * sizeof(float)).RoundedUpTo(Bytes(256));
    GR_ASSIGN(cudnn, CudnnAttention::Prepare(request, context, prepared,
                                             checks_cudnn || request.node.outputs.size() > 1));
    plan.workspace = own_workspace + (cudnn ? cudnn->workspace() : Bytes());
    if (request.resizable)
      plan.workspace =
          own_workspace + CudnnAttention::MostWorkspace(prepared, request.output().dims[0]);
    if (cudnn) plan.implementation = checks_cudnn ? "cuDNN + check" : "cuDNN";
    return {};
  }

  // Returns whether cuDNN has queued all of it.
  Result<bool> TryCudnn(const LaunchArgs& args, const AttentionParameters& p) const {
    if (!cudnn) return false;
    const Status launched =
        cudnn->Launch(args, p, static_cast<std::byte*>(args.workspace) + own_workspace.count());
    if (launched.code() == StatusCode::kUnsupported) return false;
    GR_TRY(launched);
    return true;
  }

  Status RunOurs(const LaunchArgs& args, AttentionParameters& p) const {
    if (p.doubts != nullptr) GR_TRY(find_doubts->Launch(args, p));
    for (const Grid& grid : ours) GR_TRY(grid.Launch(args, p));
    return {};
  }
};

Result<BuiltKernel> BuildForward(const KernelRequest& request, const BuildContext& context) {
  KernelPlan plan = DensePlan(request, "cuda tiled attention");
  AttentionLaunch launch{Describe(request, kForward, 2, plan)};
  AttentionParameters& prepared = launch.prepared;
  prepared.y = Write(request, 0, kForward.q, plan);
  const Dims& y = request.output().dims;
  prepared.query_blocks = BlocksFor(y[0] * y[1], y[2], y[3]);
  GR_TRY(
      launch.AddPasses(context.gpu, {{"Attention", prepared.query_blocks.count * kBlockThreads}}));
  std::int64_t doubts = 0;
  if (prepared.causal) {
    GR_ASSIGN(doubts, launch.PlanDoubts(context.gpu, y[0] * y[1]));
  }
  plan.workspace = Bytes(doubts * sizeof(float));
  std::int64_t doubts_at = 0;  // They come after cuDNN's lse.
  if (CudnnAttention::Suits(request, prepared, context.gpu)) {
    launch.checks_cudnn = request.has(kForward.mask) || prepared.causal ||
                          prepared.undefined == UndefinedSoftmax::kAlwaysZero;
    if (launch.checks_cudnn) doubts_at = y[0] * y[1] * y[2];
    GR_TRY(launch.PlanCudnn(request, context, doubts_at + doubts, plan));
  }
  return MakeKernel(std::move(plan),
                    [launch = std::move(launch), doubts_at](const LaunchArgs& args) -> Status {
                      AttentionParameters p = launch.prepared;
                      Bind(p, args, kForward);
                      p.y.data = args.outputs[0];
                      float* const lse = args.outputs.size() > 1 ? args.out<float>(1) : nullptr;
                      p.lse = launch.checks_cudnn ? static_cast<float*>(args.workspace) : lse;
                      GR_ASSIGN(const bool queued, launch.TryCudnn(args, p));
                      if (queued && !launch.checks_cudnn) return {};
                      p.follows_cudnn = queued;
                      if (queued) p.lse_of_cudnn = p.lse;
                      if (p.causal) p.doubts = static_cast<float*>(args.workspace) + doubts_at;
                      p.lse = lse;
                      return launch.RunOurs(args, p);
                    });
}

Result<BuiltKernel> BuildBackward(const KernelRequest& request, const BuildContext& context) {
  constexpr size_t kY = 4;
  constexpr size_t kLse = 5;
  KernelPlan plan = DensePlan(request, "cuda tiled attention");
  AttentionLaunch launch{Describe(request, kBackward, 7, plan)};
  AttentionParameters& prepared = launch.prepared;
  prepared.dy = Read(request, 0, plan);
  prepared.y = Read(request, kY, plan);
  prepared.dq = Write(request, 0, kBackward.q, plan);
  prepared.dk = Write(request, 1, kBackward.q + 1, plan);
  prepared.dv = Write(request, 2, kBackward.q + 2, plan);
  const Dims& y = request.input(kY).dims;
  const std::int64_t heads = y[0] * y[1];
  const std::int64_t queries = heads * y[2];
  prepared.rows = MakeTeams({.outer = queries, .length = y[3]}, 1, kWholeLines);
  prepared.query_blocks = BlocksFor(heads, y[2], prepared.q.columns);
  prepared.key_blocks = BlocksFor(heads, prepared.k.rows, std::max(prepared.k.columns, y[3]));
  GR_TRY(launch.AddPasses(context.gpu,
                          {{"AttentionDelta", ThreadsOf(prepared.rows)},
                           {"AttentionLost", prepared.query_blocks.count * kBlockThreads},
                           {"AttentionQueryGrad", prepared.query_blocks.count * kBlockThreads},
                           {"AttentionKeyGrad", prepared.key_blocks.count * kBlockThreads}}));
  GR_ASSIGN(const std::int64_t doubts, launch.PlanDoubts(context.gpu, heads));
  if (CudnnAttention::Suits(request, prepared, context.gpu)) {
    launch.checks_cudnn = request.has(kBackward.mask) || prepared.causal;
    GR_TRY(launch.PlanCudnn(request, context, 2 * queries + doubts, plan));
  } else {
    plan.workspace = Bytes((2 * queries + doubts) * sizeof(float));
    // Only the first pass reads y.
    if (request.output().dims == y) plan.reuses = {{0, kY}};
  }
  return MakeKernel(std::move(plan),
                    [launch = std::move(launch), queries](const LaunchArgs& args) -> Status {
                      AttentionParameters p = launch.prepared;
                      Bind(p, args, kBackward);
                      p.dy.data = args.inputs[0];
                      p.y.data = args.inputs[kY];
                      p.lse = static_cast<float*>(args.inputs[kLse]);
                      p.delta = static_cast<float*>(args.workspace);
                      p.lost = p.delta + queries;
                      p.dq.data = args.outputs[0];
                      p.dk.data = args.outputs[1];
                      p.dv.data = args.outputs[2];
                      GR_ASSIGN(const bool queued, launch.TryCudnn(args, p));
                      if (queued && !launch.checks_cudnn) return {};
                      p.follows_cudnn = queued;
                      if (queued || p.causal) p.doubts = p.lost + queries;
                      return launch.RunOurs(args, p);
                    });
}

}  // namespace

KernelDef AttentionKernel() {
  return {[](const Graph& graph, const Node& node) {
            const bool selects = node.op == kernel_op::kFusedAttention &&
                                 node.inputs[kernel_op::kAttentionCondition].valid();
            return !selects && ComputesInFloat32(graph, node);
          },
          BuildForward};
}
KernelDef AttentionGradKernel() { return {ComputesInFloat32, BuildBackward}; }

}  // namespace greenroom::cuda
