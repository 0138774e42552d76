#include "graph/ir/digest.h"

#include <array>
#include <bit>

#include "graph/ir/graph.h"

namespace greenroom {
namespace {

struct AttributeAdder {
  void operator()(std::int64_t number) const { digest.Add(static_cast<std::uint64_t>(number)); }
  void operator()(float number) const { digest.Add(std::bit_cast<std::uint32_t>(number)); }
  void operator()(const std::string& text) const { digest.Add(text); }
  void operator()(const Dims& dims) const { digest.Add(dims); }
  void operator()(const std::vector<float>& numbers) const {
    for (const float number : numbers) (*this)(number);
  }
  void operator()(const Tensor& tensor) const { digest.Add(tensor.type()); }

  Digest& digest;
};

}  // namespace

Digest& Digest::Add(std::uint64_t number) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  state_ = (state_ + number + 1) * kOdd;
  state_ = (state_ ^ (state_ >> 29)) * kOdd;
  state_ ^= state_ >> 32;
  return *this;
}

Digest& Digest::Add(std::string_view text) {
  for (const char letter : text) Add(static_cast<unsigned char>(letter));
  return Add(text.size());
}

Digest& Digest::Add(const Dims& dims) {
  for (const std::int64_t dim : dims) Add(static_cast<std::uint64_t>(dim));
  return Add(dims.size());
}

Digest& Digest::Add(const TensorType& type) {
  return Add(static_cast<std::uint64_t>(type.dtype)).Add(type.dims);
}

std::uint64_t DigestOf(const Graph& graph) {
  Digest digest;
  // Values are numbered as they are first met, and all constants alike.
  IdVector<ValueId, std::uint64_t> numbers(graph.values.size());
  std::uint64_t last = 0;
  const auto add = [&](ValueId value) {
    if (graph.constant(value) == nullptr && numbers[value] == 0) numbers[value] = ++last;
    digest.Add(numbers[value]).Add(graph.type(value));
  };
  for (const Node& node : graph.nodes) {
    digest.Add(node.OpLabel());
    for (const Instruction& instruction : node.expression.code) {
      for (const auto word : std::bit_cast<std::array<std::uint32_t, 3>>(instruction))
        digest.Add(word);
    }
    for (const auto& [name, attribute] : node.attributes)
      std::visit(AttributeAdder{digest.Add(name)}, attribute);
    Node::ForEachDependency(node, add);
    for (const ValueId output : node.outputs) add(output);
  }
  return digest.value();
}

}  // namespace greenroom
