#include "graph/shape/signature.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/text.h"

namespace greenroom {
namespace {

// An element that is larger means "to the end", and is no size.
constexpr std::int64_t kLargestElement = std::int64_t{1} << 40;

bool HoldsSizes(const Tensor& input) {
  if ((input.dtype() != DType::kInt64 && input.dtype() != DType::kInt32) ||
      input.size() > std::int64_t{2 * kMaxRank})
    return false;
  return std::ranges::all_of(input.ToIntegers(), [](std::int64_t element) {
    return element >= -kLargestElement && element <= kLargestElement;
  });
}

// Sizes that were expected to be equal and are not get a guard, so that no two signatures overlap.
class Namer {
 public:
  explicit Namer(Symbols& symbols) : symbols_(symbols) {}

  Dim Of(const InputSpec& spec, size_t rank, size_t axis, std::int64_t size) {
    const bool declared = spec.has_rank && spec.dims.size() == rank;
    const std::int64_t expected = declared ? spec.dims[axis] : InputSpec::kUnknown;
    DimRange range = declared && !spec.ranges.empty() ? spec.ranges[axis] : DimRange();
    if (!range.Holds(size)) range = {};
    if (expected == size || range.lowest == range.highest) return size;
    std::string name = declared && !spec.dim_names.empty() ? spec.dim_names[axis] : "";
    if (name.empty()) name = Format("{}.shape[{}]", spec.name, axis);
    std::vector<Dim>& namesakes = by_name_[name];
    const auto equal = std::ranges::find(namesakes, size, &Dim::hint);
    if (equal != namesakes.end()) return *equal;
    name.append(namesakes.size(), '\'');
    const Dim symbol = symbols_.NewSymbol(std::move(name), size, range.lowest, range.highest);
    for (const Dim other : namesakes) std::ignore = symbol == other;
    if (expected != InputSpec::kUnknown) std::ignore = symbol == expected;
    return namesakes.emplace_back(symbol);
  }

 private:
  Symbols& symbols_;
  std::map<std::string, std::vector<Dim>> by_name_;
};

}  // namespace

Result<Signature> Signature::For(std::span<const InputSpec> expected,
                                 std::span<const Tensor> examples) {
  Signature signature;
  Namer namer(*signature.symbols_);
  for (size_t i = 0; i < examples.size(); ++i) {
    const Tensor& example = examples[i];
    const InputSpec& spec = expected[i];
    GR_TRY(example.type().Check().In("input " + Quoted(spec.name)));
    Input& input = signature.inputs_.emplace_back(SymbolicType(example.type()));
    if (!spec.decides_shapes) {
      for (size_t axis = 0; axis < example.dims().size(); ++axis)
        input.type.dims[axis] = namer.Of(spec, example.dims().size(), axis, example.dims()[axis]);
    } else if (HoldsSizes(example)) {
      Shape& sizes = input.sizes.emplace();
      for (const std::int64_t element : example.ToIntegers()) {
        sizes.push_back(signature.symbols_->NewSymbol(Format("{}[{}]", spec.name, sizes.size()),
                                                      element, -kLargestElement, kLargestElement));
      }
    } else {
      GR_ASSIGN(input.constant, example.Clone());
    }
  }
  return signature;
}

std::optional<Dims> Signature::Bind(std::span<const Tensor> given) const {
  const std::span<const Dim> symbols = symbols_->symbols();
  Dims values;
  values.reserve(symbols.size());
  // The symbols were made in the order in which they are first met here.
  const auto bind = [&](const Shape& sizes, const Dims& actual) {
    return std::ranges::equal(sizes, actual, [&](Dim size, std::int64_t value) {
      if (size.is_fixed()) return size.hint() == value;
      const auto found = std::ranges::lower_bound(symbols, size.expr()->id, {},
                                                  [](Dim symbol) { return symbol.expr()->id; });
      if (found - symbols.begin() == std::ssize(values)) values.push_back(value);
      return values[found - symbols.begin()] == value;
    });
  };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [type, sizes, constant] = inputs_[i];
    if (type.dtype != given[i].dtype() || !bind(type.dims, given[i].dims())) return std::nullopt;
    if (sizes && !bind(*sizes, given[i].ToIntegers())) return std::nullopt;
    if (!constant || constant->size() == 0) continue;
    const bool same =
        type.dtype == DType::kString
            ? constant->ToStrings() == given[i].ToStrings()
            : std::memcmp(constant->data(), given[i].data(), constant->type().bytes().count()) == 0;
    if (!same) return std::nullopt;
  }
  return values;
}

}  // namespace greenroom
