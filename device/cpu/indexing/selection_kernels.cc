// Kernels that count and find elements by their values.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>

#include "base/errors.h"
#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/indexing/image_kernels.h"

namespace greenroom::cpu {
namespace {

Result<BuiltKernel> BuildCountTrue(const KernelRequest& request, const Context& /*context*/) {
  KernelPlan plan = DensePlan(request, "scalar");
  if (request.layouts[0].IsDenseInSomeOrder()) plan.inputs[0] = request.layouts[0];
  const std::int64_t size = ElementCount(request.input(0).dims);
  plan.nanoseconds = static_cast<double>(size) / 2;
  return MakeKernel(std::move(plan), [size](const LaunchArgs& args) {
    const auto* const mask = args.in<std::uint8_t>(0);
    *args.out<std::int64_t>() = size - std::count(mask, mask + size, 0);
    return Status();
  });
}

Result<BuiltKernel> BuildNonZero(const KernelRequest& request, const Context& /*context*/) {
  KernelPlan plan = DensePlan(request, "scalar");
  const Dims dims = request.input(0).dims;
  const std::int64_t count = request.output().dims[1];
  plan.nanoseconds = static_cast<double>(ElementCount(dims) + ElementCount(request.output().dims));
  return MakeKernel(std::move(plan), [=, size = ElementCount(dims)](const LaunchArgs& args) {
    const auto* const mask = args.in<std::uint8_t>(0);
    const size_t last = dims.size() - 1;
    std::array<std::int64_t, kMaxRank> at{};
    std::int64_t found = 0;
    for (std::int64_t row = 0; row < size && found < count; row += dims[last]) {
      for (std::int64_t i = 0; i < dims[last] && found < count; ++i) {
        if (mask[row + i] == 0) continue;
        at[last] = i;
        for (size_t axis = 0; axis <= last; ++axis) {
          args.out<std::int64_t>()[axis * count + found] = at[axis];
        }
        ++found;
      }
      for (size_t axis = last; axis-- > 0;) {
        if (++at[axis] < dims[axis]) break;
        at[axis] = 0;
      }
    }
    return found == count ? Status() : Failed("the input changed during the run");
  });
}

// Negative, zero or positive. NaN is above every number, and level with itself.
template <class T>
int CompareRows(const T* a, const T* b, std::int64_t width) {
  for (std::int64_t i = 0; i < width; ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    return a[i] < b[i] || std::isnan(b[i]) ? -1 : 1;
  }
  return 0;
}

Result<BuiltKernel> BuildNumberRows(const KernelRequest& request, const Context& /*context*/) {
  KernelPlan plan = DensePlan(request, "scalar");
  const std::int64_t rows = request.input(0).dims[0];
  const std::int64_t width = request.input(0).dims[1];
  const bool sorted = request.node.Int("sorted") != 0;
  plan.workspace = request.output(1).bytes();
  plan.nanoseconds = 150 * static_cast<double>(rows);
  using Compare = int (*)(const void* data, std::int64_t i, std::int64_t j, std::int64_t length);
  const Compare compare = VisitComputeType(request.input(0).dtype, []<class T>(T) -> Compare {
    return [](const void* data, std::int64_t i, std::int64_t j, std::int64_t length) {
      const T* const x = static_cast<const T*>(data);
      return CompareRows(x + i * length, x + j * length, length);
    };
  });
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    auto* const order = static_cast<std::int64_t*>(args.workspace);
    auto* const numbers = args.out<std::int64_t>(1);
    std::iota(order, order + rows, 0);
    std::sort(order, order + rows, [&](std::int64_t i, std::int64_t j) {
      return compare(args.inputs[0], i, j, width) < 0;
    });
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
      if (i == 0 || compare(args.inputs[0], order[i - 1], order[i], width) != 0) ++count;
      numbers[order[i]] = count - 1;
    }
    *args.out<std::int64_t>(0) = count;
    if (sorted) return Status();

    std::int64_t* const renumbered = order;
    std::fill_n(renumbered, count, -1);
    std::int64_t next = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
      if (renumbered[numbers[i]] < 0) renumbered[numbers[i]] = next++;
      numbers[i] = renumbered[numbers[i]];
    }
    return Status();
  });
}

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  // From two opposite corners, or from a centre and a size.
  static Box Read(const float* numbers, bool centred) {
    Box box{};
    for (size_t i = 0; i < 2; ++i) {
      box.low[i] = centred ? numbers[i] - numbers[i + 2] / 2 : std::min(numbers[i], numbers[i + 2]);
      box.high[i] =
          centred ? numbers[i] + numbers[i + 2] / 2 : std::max(numbers[i], numbers[i + 2]);
    }
    return box;
  }

  float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // Whether the intersection is more than `share` of the union.
  bool Overlaps(const Box& other, float share) const {
    float common = 1;
    for (size_t i = 0; i < 2; ++i) {
      const float side = std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]);
      if (side <= 0) return false;
      common *= side;
    }
    return common / (Area() + other.Area() - common) > share;
  }
};

struct Candidate {
  float score;
  std::int64_t index;

  // Of equal scores the first box wins.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

struct Suppression {
  std::int64_t boxes;
  bool centred;
  std::int64_t limit;
  float overlap;
  const float* least_score;

  // Writes the indices of the boxes to keep, best first, and returns their number. `heap` and
  // `chosen` are scratch, for all the boxes and for `limit` of them.
  std::int64_t Select(const float* corners, const float* scores, Candidate* heap, Box* chosen,
                      std::int64_t* kept) const {
    Candidate* end = heap;
    for (std::int64_t i = 0; i < boxes; ++i) {
      if (least_score != nullptr && !(scores[i] > *least_score)) continue;
      *end++ = {std::isnan(scores[i]) ? -std::numeric_limits<float>::infinity() : scores[i], i};
    }
    std::make_heap(heap, end);
    std::int64_t count = 0;
    while (end != heap && count < limit) {
      std::pop_heap(heap, end--);
      const Box box = Box::Read(corners + 4 * end->index, centred);
      const auto hides = [&](const Box& better) { return box.Overlaps(better, overlap); };
      if (std::any_of(chosen, chosen + count, hides)) continue;
      chosen[count] = box;
      kept[count++] = end->index;
    }
    return count;
  }
};

Result<BuiltKernel> BuildSuppression(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "scalar");
  const Dims& scores = request.input(1).dims;
  const std::int64_t classes = scores[1];
  const std::int64_t boxes = scores[2];
  const std::int64_t lines = scores[0] * classes;
  const std::int64_t room = request.output(1).dims[0] / lines;
  const bool centred = request.node.Int("center_point_box") != 0;
  const WorkSplit split(context, lines, 30 * static_cast<double>(lines * boxes), plan);
  const size_t scratch = boxes * sizeof(Candidate) + room * sizeof(Box);
  plan.workspace = Bytes(split.parts() * scratch);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    const Suppression suppression{boxes, centred, std::min(*args.in<std::int64_t>(2), room),
                                  args.inputs[3] != nullptr ? *args.in<float>(3) : 0,
                                  args.in<float>(4)};
    if (!(suppression.overlap >= 0 && suppression.overlap <= 1)) {
      return Failed("iou_threshold is {}, and must be from 0 to 1", suppression.overlap);
    }
    auto* const kept = args.out<std::int64_t>(1);
    split.RunEach([&](int part, std::int64_t line) {
      std::byte* const mine = static_cast<std::byte*>(args.workspace) + part * scratch;
      auto* const heap = reinterpret_cast<Candidate*>(mine);
      std::int64_t* const indices = kept + line * room;
      const std::int64_t count = suppression.Select(args.in<float>(0) + line / classes * boxes * 4,
                                                    args.in<float>(1) + line * boxes, heap,
                                                    reinterpret_cast<Box*>(heap + boxes), indices);
      for (std::int64_t i = 0; i < room; ++i)
        indices[i] = i < count ? line * boxes + indices[i] : -1;
    });
    *args.out<std::int64_t>(0) = std::remove(kept, kept + lines * room, -1) - kept;
    return Status();
  });
}

}  // namespace

KernelDef CountTrueKernel() { return {Always, BuildCountTrue}; }
KernelDef NonZeroKernel() { return {Always, BuildNonZero}; }
KernelDef NumberRowsKernel() { return {TakesComputeType, BuildNumberRows}; }
KernelDef NonMaxSuppressionKernel() { return {Always, BuildSuppression}; }

}  // namespace greenroom::cpu
