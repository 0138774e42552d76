#include "graph/passes/generalize.h"

#include <algorithm>
#include <set>

#include "graph/shape/symbols.h"

namespace greenroom {
namespace {

// In the order in which they are tried. A batch is small, and anything else as wide as a picture.
constexpr std::int64_t kBatches[] = {2, 3, 8, 32};
constexpr std::int64_t kLengths[] = {224, 256, 64, 32, 8, 2};

class Mover {
 public:
  explicit Mover(const Graph& graph) : symbols_(*graph.symbols) {
    std::set<const SizeExpr*> seen;
    for (const Value& value : graph.values) {
      if (value.open_dims.empty()) continue;
      const Dim count = ElementCount(value.open_dims);
      if (!count.is_fixed() && seen.insert(count.expr()).second) counts_.push_back(count);
    }
    for (const Dim symbol : symbols_.symbols()) values_.push_back(symbol.hint());
  }

  // Changes the symbols from `first` up to `end`, each to what `size_of` gives within its bounds.
  template <class SizeOf>
  bool Try(size_t first, size_t end, const SizeOf& size_of) {
    Dims values = values_;
    for (size_t i = first; i < end; ++i) {
      const Dim symbol = symbols_.symbols()[i];
      values[i] = std::clamp(size_of(symbol), LowestOf(symbol), HighestOf(symbol));
    }
    const std::optional<SizeValues> sizes = symbols_.EvaluateTied(values);
    const auto suits = [&](Dim count) {
      const std::int64_t now = (*sizes)(count);
      return (now > 0 || count.hint() == 0) && now <= std::max(count.hint(), kMostElements);
    };
    if (!sizes || !std::ranges::all_of(counts_, suits)) return false;
    symbols_.SetHints(*sizes);
    values_ = std::move(values);
    return true;
  }

 private:
  static constexpr std::int64_t kMostElements = std::int64_t{1} << 30;

  Symbols& symbols_;
  std::vector<Dim> counts_;
  Dims values_;
};

}  // namespace

void MoveToTypicalSizes(Graph& graph) {
  std::set<const SizeExpr*> batches;
  for (const ValueId input : graph.inputs) {
    const Shape& dims = graph.values[input].open_dims;
    if (dims.size() > 1) batches.insert(dims[0].expr());
  }
  const auto typical = [&](Dim symbol) {
    return batches.contains(symbol.expr()) ? std::span<const std::int64_t>(kBatches) : kLengths;
  };
  Mover mover(graph);
  const size_t count = graph.symbols->symbols().size();
  if (mover.Try(0, count, [&](Dim symbol) { return typical(symbol)[0]; })) return;
  if (mover.Try(0, count, [](Dim) { return std::int64_t{8}; })) return;
  constexpr size_t kMostMovedAlone = 256;
  for (size_t i = 0; i < std::min(count, kMostMovedAlone); ++i) {
    for (const std::int64_t size : typical(graph.symbols->symbols()[i])) {
      if (mover.Try(i, i + 1, [=](Dim) { return size; })) break;
    }
  }
}

void SettleSizes(Graph& graph) {
  for (const ValueId id : graph.values.ids()) {
    if (graph.is_open(id)) graph.values[id].SetType(graph.symbolic_type(id));
  }
  for (Node& node : graph.nodes) {
    for (auto& [name, sizes] : node.open_attributes) {
      sizes = Simplified(std::move(sizes));
      node.attributes[name] = sizes.hint();
    }
    std::erase_if(node.open_attributes, [](const auto& entry) { return entry.second.is_fixed(); });
  }
}

bool HasEmptyResults(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const Value& value) {
    const bool may_fill = !value.open_dims.empty() && !KnownEqual(ElementCount(value.open_dims), 0);
    return (value.kind == ValueKind::kComputed || may_fill) && value.type.bytes().empty();
  });
}

}  // namespace greenroom
