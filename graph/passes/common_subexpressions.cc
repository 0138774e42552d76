#include <cstring>
#include <unordered_map>

#include "graph/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

// The bytes that two nodes or constants share exactly when they are interchangeable.
class Key {
 public:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void Add(const T& value) {
    AddBytes(&value, sizeof(T));
  }
  template <class List>
    requires requires(List list) {
      list.data();
      list.begin();
    }
  void AddList(const List& list) {
    Add(list.size());
    AddBytes(list.data(), list.size() * sizeof(*list.data()));
  }
  void Add(const TensorType& type) {
    Add(type.dtype);
    AddList(type.dims);
  }
  void Add(const Tensor& tensor) {
    Add(tensor.type());
    constexpr Bytes kLargestCompared(64);
    const Bytes size = tensor.type().bytes();
    const bool by_value = size <= kLargestCompared && tensor.IsDense();
    Add(by_value);
    if (by_value) {
      AddBytes(tensor.data(), size.count());
    } else {
      Add(reinterpret_cast<std::uintptr_t>(tensor.data()));
      AddList(tensor.layout().strides);
    }
  }
  void Add(const std::string& text) { AddList(text); }
  template <class T>
  void Add(const std::vector<T>& list) {
    AddList(list);
  }

  std::string Take() { return std::move(bytes_); }

 private:
  void AddBytes(const void* data, size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }

  std::string bytes_;
};

// A 16-bit tensor is kept to save memory. Each reader widens it anew, mostly inside a fused chain.
bool Widens(const Graph& graph, const Node& node) {
  if (node.op != kernel_op::kElementwise || node.inputs.size() != 1 ||
      node.expression.code[0].opcode != Opcode::kIdentity)
    return false;
  const DType from = graph.type(node.inputs[0]).dtype;
  return IsFloat(from) && SizeOf(from) == 2 && graph.type(node.outputs[0]).dtype == DType::kFloat32;
}

std::string KeyOf(const Graph& graph, const Node& node) {
  Key key;
  key.Add(node.op);
  key.Add(node.inputs);
  key.Add(node.after);
  for (const ValueId output : node.outputs) key.Add(graph.type(output));
  for (const auto& [name, attribute] : node.attributes) {
    key.Add(name);
    std::visit([&](const auto& value) { key.Add(value); }, attribute);
  }
  for (const Instruction& instruction : node.expression.code) key.Add(instruction);
  return key.Take();
}

}  // namespace

size_t MergeCommonSubexpressions(Graph& graph) {
  static_assert(sizeof(Instruction) == 12, "padding would make equal instructions differ");
  IdVector<ValueId, ValueId> replacement(graph.values.size());
  std::unordered_map<std::string, ValueId> constants;
  for (const ValueId id : graph.values.ids()) {
    replacement[id] = id;
    if (const Tensor* const data = graph.constant(id)) {
      Key key;
      key.Add(*data);
      replacement[id] = constants.try_emplace(key.Take(), id).first->second;
    }
  }
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : graph.nodes) {
    Node::ForEachDependency(node, [&](ValueId& value) { value = replacement[value]; });
    if (node.in_place > 0 || node.custom != nullptr || Widens(graph, node)) continue;
    const auto [entry, first] = seen.try_emplace(KeyOf(graph, node), &node);
    for (size_t i = 0; !first && i < node.outputs.size(); ++i) {
      replacement[node.outputs[i]] = entry->second->outputs[i];
    }
  }
  for (Graph::Output& output : graph.outputs) output.value = replacement[output.value];
  return RemoveDeadCode(graph);
}

}  // namespace greenroom
