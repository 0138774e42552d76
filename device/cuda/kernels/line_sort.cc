#include "device/cuda/kernels/line_sort.h"

#include <algorithm>
#include <utility>

#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {

Result<LineSort> LineSort::Prepare(Gpu& gpu, std::int64_t lines, std::int64_t length,
                                   int key_bits) {
  const std::int64_t tiles = DivideRoundingUp(length, kSortTile);
  SortParameters p{.count = lines * length,
                   .length = MakeDivisor(std::max<std::int64_t>(length, 1)),
                   .tiles = MakeDivisor(std::max<std::int64_t>(tiles, 1)),
                   .key_bits = key_bits,
                   .run = 1};
  std::optional<Grid> tile_grid;
  // A short line would leave most of a block idle, and two merges sort it.
  if (length > std::int64_t{kMergedRuns} * kMergedRuns) {
    GR_ASSIGN(tile_grid, Grid::For(gpu, "SortTiles", lines * tiles * kBlockThreads));
    p.run = kSortTile;
  }
  GR_ASSIGN(Grid merge, Grid::For(gpu, "MergeRuns", p.count));
  return LineSort(p, std::move(tile_grid), std::move(merge));
}

void LineSort::Plan(KernelPlan& plan) const {
  plan.workspace = Bytes(2 * sizeof(SortEntry) * parameters_.count);
  for (std::int64_t run = 1; run < parameters_.length.value; run *= kMergedRuns)
    plan.nanoseconds += RoughNanoseconds(plan.workspace);
}

Result<SortEntry*> LineSort::Launch(const LaunchArgs& args) const {
  SortParameters p = parameters_;
  p.from = static_cast<SortEntry*>(args.workspace);
  p.to = p.from + p.count;
  if (tiles_) GR_TRY(tiles_->Launch(args, p));
  for (; p.run < p.length.value; p.run *= kMergedRuns) {
    GR_TRY(merge_.Launch(args, p));
    std::swap(p.from, p.to);
  }
  return p.from;
}

}  // namespace greenroom::cuda
