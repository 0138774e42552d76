#include "graph/tensor/copy_elements.h"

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

}  // namespace greenroom
