#include "graph/tensor/copy_elements.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/tensor/element.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom {

void CopyElements(const Tensor& to, const Tensor& from) {
  if (to.size() == 0) return;
  const size_t element = SizeOf(to.dtype());
  const auto aligned = [&](const Tensor& t) {
    return reinterpret_cast<std::uintptr_t>(t.data()) % element == 0;
  };
  const bool as_bytes = !aligned(to) || !aligned(from);
  const auto steps = [&](const Layout& given) {
    Layout layout{given.dims, given.strides};
    if (!as_bytes) return layout;
    for (std::int64_t& stride : layout.strides) stride *= static_cast<std::int64_t>(element);
    layout.dims.push_back(static_cast<std::int64_t>(element));
    layout.strides.push_back(1);
    return layout;
  };
  StridedCopy(steps(from.layout()), steps(to.layout()), as_bytes ? 1 : element)
      .Run(from.data(), to.data());
}

bool DifferOnlyInWidth(DType a, DType b) {
  return a == b || (IsFloat(a) && IsFloat(b)) || (IsInteger(a) && IsInteger(b));
}

Result<Tensor> ConvertWidth(const Tensor& from, DType to) {
  if (from.dtype() == to) return from;
  GR_ASSIGN(Tensor converted, Tensor::Allocate({to, from.dims()}));
  const auto fill = [&](const auto& numbers) {
    VisitElementType(to, [&]<class T>(T) {
      std::ranges::transform(numbers, converted.data<T>(), [](auto x) { return Convert<T>(x); });
    });
  };
  if (IsFloat(to)) {
    fill(from.ToDoubles());
    return converted;
  }
  const std::vector<std::int64_t> given = from.ToIntegers();
  fill(given);
  const std::vector<std::int64_t> kept = converted.ToIntegers();
  // The upper half of uint64 reads as negative.
  const bool wraps = from.dtype() == DType::kUint64 || to == DType::kUint64;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == kept[i] && !(wraps && given[i] < 0)) continue;
    return InvalidArgument("{} does not fit {}",
                           IsUnsigned(from.dtype())
                               ? std::to_string(static_cast<std::uint64_t>(given[i]))
                               : std::to_string(given[i]),
                           NameOf(to));
  }
  return converted;
}

}  // namespace greenroom
