#include "graph/shape/dim.h"
#include "graph/tensor/layout-inl.h"

namespace greenroom {

template <>
struct SizeTraits<Dim> {
  static std::int64_t Hint(Dim size) { return size.hint(); }
  static bool Equal(Dim a, Dim b) { return KnownEqual(a, b); }
  static std::optional<Dim> Quotient(Dim a, Dim b) { return KnownQuotient(a, b); }
  static Dim UnlessOne(Dim size, Dim stride) { return stride * IsNatural(size - 2); }
};

template struct BasicLayout<Shape>;

}  // namespace greenroom
