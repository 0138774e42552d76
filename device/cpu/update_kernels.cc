// The optimizers' updates. They take their variables as they lie.

#include "device/cpu/kernels.h"
#include "device/cpu/stream_loops.h"
#include "graph/element.h"
#include "graph/strided_copy.h"
#include "graph/training_ops.h"

namespace greenroom::cpu {
namespace {

constexpr size_t kMostVariables = 3;

// For 16-bit variables and for those whose orders differ: tiles are gathered into the type T that
// the update computes in, and scattered back. `walks` are the variables', then the gradient's.
template <class Stored, class T>
void UpdateThroughTiles(typename StreamLoops<T>::Update update, const std::vector<Layout>& walks,
                        const LaunchArgs& args, std::int64_t begin, std::int64_t end) {
  constexpr std::int64_t kTile = 256;
  const size_t variables = walks.size() - 1;
  const std::int64_t row = walks[0].dims.back();
  T tiles[kMostVariables + 1][kTile];
  T* const pointers[] = {tiles[0], tiles[1], tiles[2]};
  while (begin < end) {
    const std::int64_t count = std::min({std::int64_t{kTile}, end - begin, row - begin % row});
    for (size_t i = 0; i <= variables; ++i) {
      const Stored* const from = args.in<Stored>(i) + walks[i].PositionOf(begin);
      const std::int64_t stride = walks[i].strides.back();
      for (std::int64_t j = 0; j < count; ++j) tiles[i][j] = Convert<T>(from[j * stride]);
    }
    update(pointers, tiles[variables], args.in<T>(variables + 1), count);
    for (size_t i = 0; i < variables; ++i) {
      Stored* const to = args.out<Stored>(i) + walks[i].PositionOf(begin);
      const std::int64_t stride = walks[i].strides.back();
      for (std::int64_t j = 0; j < count; ++j) to[j * stride] = Convert<Stored>(tiles[i][j]);
    }
    begin += count;
  }
}

template <class Stored, class T>
BuiltKernel Build(const KernelRequest& request, const Context& context) {
  const size_t variables = request.node.in_place;
  const StreamLoops<T> loops = StreamLoops<T>::Get();
  const auto update = request.node.op == kernel_op::kAdamUpdate ? loops.adam : loops.momentum;
  const Layout& weight = request.layouts[0];
  KernelPlan plan = DensePlan(request, "highway");
  for (size_t i = 0; i < variables; ++i) plan.inputs[i] = plan.outputs[i] = request.layouts[i];
  plan.inputs[variables] = weight;

  std::vector<Layout> walks;
  for (size_t i = 0; i <= variables; ++i) {
    walks.push_back(plan.inputs[i].Transposed(weight.MemoryOrder()));
  }
  MergeAxes(walks);
  const bool flat = std::is_same_v<Stored, T> && std::ranges::all_of(walks, &Layout::IsDense);
  const std::int64_t count = ElementCount(weight.dims);
  const WorkSplit split(context, count, 20 + (flat ? 0.8 : 5) * static_cast<double>(count), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      if (!flat) return UpdateThroughTiles<Stored, T>(update, walks, args, begin, end);
      T* pointers[kMostVariables] = {};
      for (size_t i = 0; i < variables; ++i) pointers[i] = args.out<T>(i) + begin;
      update(pointers, args.in<T>(variables) + begin, args.in<T>(variables + 1), end - begin);
    });
    return Status();
  });
}

Result<BuiltKernel> BuildUpdate(const KernelRequest& request, const Context& context) {
  const DType dtype = request.input(0).dtype;
  if (dtype == DType::kFloat16) return Build<Float16, float>(request, context);
  if (dtype == DType::kBFloat16) return Build<BFloat16, float>(request, context);
  return BuildFloat<Build<float, float>, Build<double, double>>(request, context);
}

}  // namespace

KernelDef UpdateKernel() { return {Always, BuildUpdate}; }

}  // namespace greenroom::cpu
