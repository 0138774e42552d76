// The optimizers' updates. They take their variables as they lie.

#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/simd/conversion_loops.h"
#include "device/cpu/simd/stream_loops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/tensor/element.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom::cpu {
namespace {

constexpr size_t kMostVariables = 3;

// Updates `count` elements of variables that lie alike, from position `at` on.
template <class T>
void UpdateRun(typename StreamLoops<T>::Update update, const LaunchArgs& args, const T* gradient,
               std::int64_t at, std::int64_t count) {
  T* pointers[kMostVariables] = {};
  for (size_t i = 0; i < args.outputs.size(); ++i) pointers[i] = args.out<T>(i) + at;
  update(pointers, gradient, args.in<T>(args.outputs.size() + 1), count);
}

// For 16-bit variables and for those whose orders differ: tiles are gathered into the type T that
// the update computes in, and scattered back. `walks` are the variables', then the gradient's.
template <class Stored, class T>
void UpdateThroughTiles(typename StreamLoops<T>::Update update, const std::vector<Layout>& walks,
                        const LaunchArgs& args, std::int64_t begin, std::int64_t end) {
  constexpr std::int64_t kTile = 256;
  const size_t variables = walks.size() - 1;
  const std::int64_t row = walks[0].dims.back();
  const ConversionLoops loops = ConversionLoops::Get();
  T tiles[kMostVariables + 1][kTile];
  T* const pointers[] = {tiles[0], tiles[1], tiles[2]};
  while (begin < end) {
    const std::int64_t count = std::min({std::int64_t{kTile}, end - begin, row - begin % row});
    for (size_t i = 0; i <= variables; ++i) {
      const Stored* const from = args.in<Stored>(i) + walks[i].PositionOf(begin);
      const std::int64_t stride = walks[i].strides.back();
      if (stride == 1 && ConvertInVectors(loops, from, count, tiles[i])) continue;
      for (std::int64_t j = 0; j < count; ++j) tiles[i][j] = Convert<T>(from[j * stride]);
    }
    update(pointers, tiles[variables], args.in<T>(variables + 1), count);
    for (size_t i = 0; i < variables; ++i) {
      Stored* const to = args.out<Stored>(i) + walks[i].PositionOf(begin);
      const std::int64_t stride = walks[i].strides.back();
      if (stride == 1 && ConvertInVectors(loops, tiles[i], count, to)) continue;
      for (std::int64_t j = 0; j < count; ++j) to[j * stride] = Convert<Stored>(tiles[i][j]);
    }
    begin += count;
  }
}

constexpr std::int64_t kShortRow = 64;

// For a gradient that has short rows in the variables' order, as a convolution's has when only it
// is channels last. Turning a tile at a time saves a copy of it. `begin` and `end` count rows.
template <class T>
void UpdateFromTurnedTiles(typename StreamLoops<T>::Update update, const GemmLoops<T>& loops,
                           const Layout& gradient, const LaunchArgs& args, std::int64_t begin,
                           std::int64_t end) {
  constexpr std::int64_t kTile = 32 * kShortRow;
  alignas(64) T tile[kTile];
  const size_t variables = args.outputs.size();
  const std::int64_t height = gradient.dims[gradient.rank() - 2];
  const std::int64_t width = gradient.dims.back();
  while (begin < end) {
    const std::int64_t rows =
        std::min({kTile / width / 4 * 4, end - begin, height - begin % height});
    loops.copy({args.in<T>(variables) + gradient.PositionOf(begin * width),
                gradient.strides[gradient.rank() - 2], gradient.strides.back()},
               rows, width, tile, width);
    UpdateRun<T>(update, args, tile, begin * width, rows * width);
    begin += rows;
  }
}

// The layouts of the variables and the gradient, in the order of the weight's memory.
std::vector<Layout> Walks(std::span<const Layout> layouts) {
  std::vector<Layout> walks;
  for (const Layout& layout : layouts) walks.push_back(layout.Transposed(layouts[0].MemoryOrder()));
  MergeAxes(walks);
  return walks;
}

template <class Stored, class T>
BuiltKernel BuildOptimizerUpdate(const KernelRequest& request, const Context& context) {
  const size_t variables = request.node.in_place;
  const StreamLoops<T> loops = StreamLoops<T>::Get();
  const auto update = request.node.op == kernel_op::kAdamUpdate ? loops.adam : loops.momentum;
  KernelPlan plan = DensePlan(request, "highway");
  for (size_t i = 0; i < variables; ++i) plan.inputs[i] = plan.outputs[i] = request.layouts[i];
  const std::int64_t count = ElementCount(request.input(0).dims);
  const bool flat =
      std::is_same_v<Stored, T> &&
      std::ranges::all_of(Walks({request.layouts.data(), variables}), &Layout::IsDense);
  const double nanoseconds = 20 + (flat ? 0.8 : 2) * static_cast<double>(count);

  const Layout given = Walks({request.layouts.data(), variables + 1}).back();
  if (flat && given.rank() > 1 && given.dims.back() <= kShortRow) {
    plan.inputs[variables] = request.layouts[variables];
    const WorkSplit split(context, count / given.dims.back(), nanoseconds, plan);
    return MakeKernel(std::move(plan), [=, products = GemmLoops<T>::Get()](const LaunchArgs& args) {
      split.Run([&](std::int64_t begin, std::int64_t end) {
        UpdateFromTurnedTiles<T>(update, products, given, args, begin, end);
      });
      return Status();
    });
  }
  plan.inputs[variables] = request.layouts[0];
  const std::vector<Layout> walks = Walks({plan.inputs.data(), variables + 1});
  const WorkSplit split(context, count, nanoseconds, plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      if (!flat) return UpdateThroughTiles<Stored, T>(update, walks, args, begin, end);
      UpdateRun<T>(update, args, args.in<T>(variables) + begin, begin, end - begin);
    });
    return Status();
  });
}

Result<BuiltKernel> BuildUpdate(const KernelRequest& request, const Context& context) {
  const DType dtype = request.input(0).dtype;
  if (dtype == DType::kFloat16) return BuildOptimizerUpdate<Float16, float>(request, context);
  if (dtype == DType::kBFloat16) return BuildOptimizerUpdate<BFloat16, float>(request, context);
  return BuildFloat<BuildOptimizerUpdate<float, float>, BuildOptimizerUpdate<double, double>>(
      request, context);
}

}  // namespace

KernelDef UpdateKernel() { return {Always, BuildUpdate}; }

}  // namespace greenroom::cpu
