#include "device/cuda/kernels/cudnn_attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "device/cuda/kernels/attention_graphs.h"
#include "device/cuda/kernels/make_geometry.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cuda {
namespace {

// NVIDIA's own front end keeps earlier ones from several of the cases that these graphs cover.
constexpr size_t kOldestVersion = 91600;
constexpr std::int64_t kTile = 128;
constexpr std::int64_t kScoresInPart = std::int64_t{1} << 27;
constexpr std::int64_t kElementsInVector = 8;

bool IsBackward(const AttentionParameters& p) { return p.dy.rows != 0; }
bool KeepsScores(const AttentionParameters& p) { return IsBackward(p) || p.dropout.ratio > 0; }

std::int64_t RoundedUp(std::int64_t number, std::int64_t step) {
  return DivideRoundingUp(number, step) * step;
}

std::int64_t ScoresOfHead(const AttentionParameters& p) {
  return RoundedUp(p.q.rows, kTile) * RoundedUp(p.k.rows, kTile);
}

// Equal parts, so that one plan serves them all. None splits the heads that share keys unevenly.
AttentionPart PartOf(const AttentionParameters& p, std::int64_t batch) {
  AttentionPart part{batch, p.heads.value, RoundedUp(p.k.rows, kElementsInVector)};
  if (!KeepsScores(p)) return part;
  const std::int64_t most = std::max<std::int64_t>(kScoresInPart / ScoresOfHead(p), 1);
  part.batch = std::clamp<std::int64_t>(most / part.heads, 1, batch);
  while (batch % part.batch != 0) --part.batch;
  part.heads = std::min(most, part.heads);
  while (p.heads.value % part.heads != 0 ||
         (part.heads % p.k.served != 0 && p.k.served % part.heads != 0))
    --part.heads;
  return part;
}

// Its kernels move rows as vectors, and count positions in 32 bits.
bool IsReadable(const HeadMatrices& all, std::int64_t batch, std::int64_t heads) {
  const std::array sizes = {batch, heads / all.served, all.rows};
  std::int64_t span = all.columns;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (all.strides[axis] <= 0 || all.strides[axis] % kElementsInVector != 0) return false;
    span += (sizes[axis] - 1) * all.strides[axis];
  }
  return span <= std::numeric_limits<std::int32_t>::max();
}

bool Takes(const KernelRequest& request, const AttentionParameters& p, std::int64_t batch) {
  if (p.k.rows < 2 || (IsBackward(p) && p.q.rows < 2) || ScoresOfHead(p) > 8 * kScoresInPart)
    return false;
  for (const HeadMatrices* all : {&p.q, &p.k, &p.v, &p.y, &p.dy}) {
    if (all->rows != 0 && !IsReadable(*all, batch, p.heads.value)) return false;
  }
  if (p.mask.rows != 0 && (p.mask.strides[3] != 1 || std::ranges::min(p.mask.strides) < 0))
    return false;
  // The gradient compiles for each shape. That pays for padded lengths, which repeat, and where our
  // own kernels would take as long.
  return !IsBackward(p) || !request.resizable || (p.q.rows % 64 == 0 && p.k.rows % 64 == 0) ||
         batch * p.heads.value * p.q.rows * p.k.rows >= kScoresInPart;
}

}  // namespace

bool CudnnAttention::Suits(const KernelRequest& request, const AttentionParameters& p,
                           const Gpu& gpu) {
  const bool rounds = p.dtype != DType::kFloat32 ||
                      (gpu.tf32().products && request.node.op == kernel_op::kFusedAttention);
  const std::int64_t depth = p.q.columns;
  return rounds && depth == p.v.columns && depth % kElementsInVector == 0 &&
         depth <= (IsBackward(p) ? 128 : 256) && p.k.served == p.v.served && p.dropout.ratio < 1 &&
         gpu.api().cudnnGetVersion() >= kOldestVersion;
}

Bytes CudnnAttention::MostWorkspace(const AttentionParameters& p, std::int64_t batch) {
  const std::int64_t heads = batch * p.heads.value;
  const std::int64_t scores = std::min(
      heads * ScoresOfHead(p), std::clamp(ScoresOfHead(p), kScoresInPart, 8 * kScoresInPart));
  const std::int64_t copies = (IsBackward(p) ? 1 : 0) + (p.dropout.ratio > 0 ? 1 : 0);
  const std::int64_t statistics = IsBackward(p) ? heads * RoundedUp(p.q.rows, kTile) : 0;
  return Bytes(scores * copies * SizeOf(p.dtype) + 4 * statistics * sizeof(float)) + Bytes::KiB(16);
}

Result<std::optional<CudnnAttention>> CudnnAttention::Prepare(const KernelRequest& request,
                                                              const BuildContext& context,
                                                              const AttentionParameters& p,
                                                              bool with_lse) {
  const std::int64_t batch = request.output().dims[0];
  if (!Takes(request, p, batch)) return std::optional<CudnnAttention>();
  const AttentionPart part = PartOf(p, batch);
  CudnnAttention attention;
  attention.batch_ = batch;
  attention.part_batch_ = part.batch;
  attention.part_heads_ = part.heads;
  if (p.dropout.ratio > 0) {
    const std::int64_t rows = part.batch * part.heads * p.q.rows;
    attention.kept_ = {.groups = MakeGroups(rows * p.k.rows, p.k.rows, LanesOf(DType::kFloat32)),
                       .pitch = part.kept_pitch,
                       .dtype = p.dtype};
    attention.kept_bytes_ = Bytes(RoundedUp(rows * part.kept_pitch, kTile) * SizeOf(p.dtype));
    GR_ASSIGN(attention.draw_,
              Grid::For(context.gpu, "AttentionKept", attention.kept_.groups.count));
  }
  using Compiling = EngineRules::Compiling;
  const EngineRules rules{.tensor_cores = true,
                          .compiling = request.resizable && !IsBackward(p)
                                           ? Compiling::kForAllShapes
                                           : Compiling::kForTheShape,
                          .most_workspace = MostWorkspace(p, batch) - attention.kept_bytes_};
  GR_ASSIGN(attention.plan_,
            context.cudnn_plans.Find(
                IsBackward(p) ? AttentionGradGraph(p, part) : AttentionGraph(p, part, with_lse),
                rules, context.cudnn));
  return attention.plan_ != nullptr ? std::optional(std::move(attention)) : std::nullopt;
}

Status CudnnAttention::Launch(const LaunchArgs& args, const AttentionParameters& p,
                              std::byte* workspace) const {
  const auto element = static_cast<std::int64_t>(SizeOf(p.dtype));
  for (std::int64_t first = 0; first < batch_ * p.heads.value; first += part_batch_ * part_heads_) {
    const auto start = [&](const HeadMatrices& all) -> void* {
      if (all.data == nullptr) return nullptr;
      return static_cast<std::byte*>(all.data) +
             element * (first / p.heads.value * all.strides[0] +
                        first % p.heads.value / all.served * all.strides[1]);
    };
    const auto statistics = [&](float* all) -> void* {
      return all != nullptr ? all + first * p.q.rows : nullptr;
    };
    if (draw_) {
      KeptParameters kept = kept_;
      kept.first = first * p.q.rows * p.k.rows;
      kept.output = workspace;
      kept.dropout = p.dropout;
      GR_TRY(draw_->Launch(args, kept));
    }
    const std::array<void*, static_cast<size_t>(AttentionOperand::kCount)> operands = {
        start(p.q),  start(p.k),  start(p.v),  start(p.y),        start(p.mask),       start(p.dy),
        start(p.dq), start(p.dk), start(p.dv), statistics(p.lse), statistics(p.delta), workspace};
    GR_TRY(plan_->Launch(TargetOf(args), operands, workspace + kept_bytes_.count()));
  }
  return {};
}

}  // namespace greenroom::cuda
