#include "graph/tensor/layout.h"

#include <numeric>

#include "graph/tensor/layout-inl.h"

namespace greenroom {

Dims AllAxes(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::optional<Dims> BroadcastDims(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return BroadcastDims(b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    std::int64_t& dim = result[a.size() - b.size() + i];
    if (dim == 1) dim = b[i];
    if (b[i] != dim && b[i] != 1) return std::nullopt;
  }
  return result;
}

template <>
struct SizeTraits<std::int64_t> {
  using Size = std::int64_t;

  static Size Hint(Size size) { return size; }
  static bool Equal(Size a, Size b) { return a == b; }
  static std::optional<Size> Quotient(Size a, Size b) {
    return a % b == 0 ? std::optional(a / b) : std::nullopt;
  }
  static Size UnlessOne(Size size, Size stride) { return size == 1 ? 0 : stride; }
};

template struct BasicLayout<Dims>;

}  // namespace greenroom
