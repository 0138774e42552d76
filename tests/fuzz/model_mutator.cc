#include "tests/fuzz/model_mutator.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>
#include <vector>

#include "graph/kernel_ops/storage_types.h"
#include "graph/tensor/dtype.h"
#include "graph/tensor/tensor.h"

namespace greenroom::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

// clang-format off
constexpr const char* kWords[] = {
    "", "SAME_UPPER", "SAME_LOWER", "VALID", "reflect", "edge", "wrap", "linear", "cubic", "nearest",
    "align_corners", "tf_crop_and_resize", "not_larger", "none", "sum", "mean", "max", "mul", "CRD",
    "reverse", "bidirectional", "LEFT", "border", "ii->i", "...ij,...jk", "a,b->", "\xff"};
// clang-format on
constexpr int kElementTypes = 28;
constexpr std::uint64_t kMostElements = 1 << 14;

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, Dice& dice) : model_(model), dice_(dice) {
    Collect(*model.mutable_graph());
  }

  void Run(const GraphProto& donor) {
    GraphProto& graph = *dice_.Pick(graphs_);
    const int kind = dice_.Below(20);
    if (kind < 9 && !tensors_.empty()) return ChangeTensor(*dice_.Pick(tensors_));
    if (kind < 15 && graph.node_size() > 0) return ChangeAttributes(Any(*graph.mutable_node()));
    if (kind < 17 && graph.node_size() > 0) return Rewire(Any(*graph.mutable_node()));
    if (kind < 19 && donor.node_size() > 0) return Graft(graph, donor);
    ChangeGraph(graph);
  }

 private:
  template <class T>
  T& Any(google::protobuf::RepeatedPtrField<T>& items) {
    return items.empty() ? *items.Add() : dice_.Pick(items);
  }

  template <class T>
  void DropOne(google::protobuf::RepeatedPtrField<T>& items) {
    if (!items.empty()) items.DeleteSubrange(dice_.Below(items.size()), 1);
  }

  template <class T>
  void ChangeList(google::protobuf::RepeatedField<T>& list, T value) {
    if (list.empty() || dice_.OneIn(5)) return list.Add(value);
    if (dice_.OneIn(5)) return list.RemoveLast();
    if (dice_.OneIn(5)) return std::fill(list.begin(), list.end(), value);
    dice_.Pick(list) = value;
  }

  void Collect(GraphProto& graph) {
    graphs_.push_back(&graph);
    for (const onnx::ValueInfoProto& input : graph.input()) names_.push_back(input.name());
    for (TensorProto& tensor : *graph.mutable_initializer()) {
      tensors_.push_back(&tensor);
      names_.push_back(tensor.name());
    }
    for (NodeProto& node : *graph.mutable_node()) {
      names_.insert(names_.end(), node.output().begin(), node.output().end());
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) tensors_.push_back(attribute.mutable_t());
        if (attribute.has_g()) Collect(*attribute.mutable_g());
      }
    }
  }

  // Gives `tensor` as many bytes as its type and shape need, by repeating those that it has.
  static void Refill(TensorProto& tensor) {
    const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
    std::uint64_t count = 1;
    for (const std::uint64_t dim : tensor.dims())
      count = std::min(count * std::min(dim, kMostElements), kMostElements);
    if (!dtype || count == kMostElements) return;
    const std::string pattern = tensor.raw_data().empty() ? std::string(1, 0) : tensor.raw_data();
    std::string& bytes = *tensor.mutable_raw_data();
    bytes.resize((count * BitsOf(*dtype) + 7) / 8);
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern[i % pattern.size()];
  }

  void ChangeElements(TensorProto& tensor) {
    const std::optional<DType> dtype = DTypeFromOnnx(tensor.data_type());
    if (!dtype) return;
    Refill(tensor);
    std::string& bytes = *tensor.mutable_raw_data();
    const size_t size = SizeOf(*dtype);
    const size_t count = bytes.size() / size;
    const std::int64_t integer = dice_.Integer();
    const Tensor real = Tensor::Scalar(dice_.Real(), *dtype);
    const bool all = dice_.OneIn(3);
    const size_t chosen = dice_.Below(count);
    for (size_t i = 0; i < count; ++i) {
      if (all || i == chosen)
        std::memcpy(&bytes[i * size], IsFloat(*dtype) ? real.data() : &integer, size);
    }
  }

  void ChangeTensor(TensorProto& tensor) {
    const int kind = dice_.Below(20);
    if (kind < 7) return ChangeElements(tensor);
    if (kind < 13) {
      ChangeList<std::int64_t>(*tensor.mutable_dims(),
                               dice_.OneIn(8) ? dice_.Integer() : dice_.Below(5));
    } else if (kind < 15) {
      // All that agree in this size, or in their type, go on agreeing.
      const std::int64_t old = tensor.dims().empty() ? 1 : dice_.Pick(tensor.dims());
      const std::int64_t size = dice_.OneIn(2) ? dice_.Below(2) : dice_.Below(70);
      for (TensorProto* const other : tensors_)
        std::ranges::replace(*other->mutable_dims(), old, size);
    } else if (kind < 18) {
      const int old = tensor.data_type();
      const int type = dice_.Below(kElementTypes);
      for (TensorProto* const other : tensors_) {
        if (other == &tensor || (kind > 15 && other->data_type() == old))
          other->set_data_type(type);
      }
    } else if (kind < 19) {
      return MutateStorage(tensor);
    } else {
      tensor.clear_dims();
    }
    for (TensorProto* const other : tensors_) {
      if (other->has_raw_data() || other == &tensor) Refill(*other);
    }
  }

  void MutateStorage(TensorProto& tensor) {
    if (dice_.OneIn(2)) {
      tensor.clear_raw_data();
      for (int i = dice_.Below(4); i > 0; --i) tensor.add_int32_data(dice_.Below(1000));
      return;
    }
    tensor.set_data_location(TensorProto::EXTERNAL);
    const auto add = [&](const char* key, const std::string& value) {
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    add("location", dice_.OneIn(4) ? dice_.Pick(kWords) : "model.onnx");
    add(dice_.OneIn(2) ? "offset" : "length", std::to_string(dice_.Integer()));
  }

  void ChangeAttributes(NodeProto& node) {
    if (dice_.OneIn(10)) return DropOne(*node.mutable_attribute());
    const onnx::OpSchema* const schema = onnx::OpSchemaRegistry::Schema(node.op_type());
    if (schema == nullptr || schema->attributes().empty()) return Rewire(node);
    std::vector<std::string> names;
    for (const auto& [name, declared] : schema->attributes()) names.push_back(name);
    std::ranges::sort(names);
    const std::string& name = dice_.Pick(names);
    const auto found = std::ranges::find(*node.mutable_attribute(), name, &AttributeProto::name);
    AttributeProto& attribute =
        found == node.mutable_attribute()->end() ? *node.add_attribute() : *found;
    attribute.set_name(name);
    attribute.set_type(dice_.OneIn(40) ? AttributeProto::INT : schema->attributes().at(name).type);
    switch (attribute.type()) {
      case AttributeProto::INT:
        return attribute.set_i(dice_.OneIn(6) ? dice_.Below(kElementTypes) : dice_.Integer());
      case AttributeProto::FLOAT:
        return attribute.set_f(dice_.Real());
      case AttributeProto::STRING:
        return attribute.set_s(dice_.Pick(kWords));
      case AttributeProto::INTS:
        if (attribute.ints().empty()) attribute.mutable_ints()->Resize(dice_.Below(5), 1);
        return ChangeList(*attribute.mutable_ints(), dice_.Integer());
      case AttributeProto::FLOATS:
        return ChangeList(*attribute.mutable_floats(), dice_.Real());
      case AttributeProto::STRINGS:
        Any(*attribute.mutable_strings()) = dice_.Pick(kWords);
        return;
      default:
        return Rewire(node);
    }
  }

  void Rewire(NodeProto& node) {
    auto& ends = dice_.OneIn(4) ? *node.mutable_output() : *node.mutable_input();
    const std::string& name = dice_.Pick(names_);
    if (dice_.OneIn(4)) return DropOne(ends);
    (dice_.OneIn(3) ? *ends.Add() : Any(ends)) = name;
  }

  // Adds a node of `donor`, with its constants, that reads a value of this model.
  void Graft(GraphProto& graph, const GraphProto& donor) {
    const std::string prefix = std::to_string(names_.size());
    NodeProto node = dice_.Pick(donor.node());
    for (std::string& input : *node.mutable_input()) {
      if (input.empty()) continue;
      const auto constant = std::ranges::find(donor.initializer(), input, &TensorProto::name);
      if (constant == donor.initializer().end() || &input == &node.input(0)) {
        input = dice_.OneIn(2) ? Any(*graph.mutable_output()).name() : dice_.Pick(names_);
      } else {
        input = prefix + input;
        (*graph.add_initializer() = *constant).set_name(input);
      }
    }
    for (std::string& output : *node.mutable_output()) output = prefix + output;
    const std::string& result = Any(*node.mutable_output());
    (dice_.OneIn(2) ? *graph.add_output() : Any(*graph.mutable_output())).set_name(result);
    *graph.add_node() = node;
  }

  void MakeSparse(GraphProto& graph) {
    if (graph.initializer().empty()) return;
    onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
    TensorProto& values = *sparse.mutable_values() = *graph.initializer().rbegin();
    graph.mutable_initializer()->RemoveLast();
    sparse.mutable_dims()->Swap(values.mutable_dims());
    TensorProto& indices = *sparse.mutable_indices();
    indices.set_data_type(TensorProto::INT64);
    const int count = dice_.Below(3);
    values.add_dims(count);
    indices.add_dims(count);
    if (dice_.OneIn(2)) indices.add_dims(sparse.dims_size());
    Refill(values);
    ChangeElements(indices);
  }

  void MakeFunction(GraphProto& graph) {
    NodeProto& call = Any(*graph.mutable_node());
    onnx::FunctionProto& function = *model_.add_functions();
    function.set_domain("local");
    function.set_name("F");
    *function.mutable_input() = call.input();
    *function.mutable_output() = call.output();
    *function.add_node() = call;
    call.set_domain(function.domain());
    call.set_op_type(function.name());
  }

  void ChangeGraph(GraphProto& graph) {
    switch (dice_.Below(9)) {
      case 0:
        return DropOne(*graph.mutable_node());
      case 1:
        return DropOne(dice_.OneIn(2) ? *graph.mutable_input() : *graph.mutable_output());
      case 2:
        return graph.add_input()->set_name(dice_.Pick(names_));
      case 3:
        return graph.add_output()->set_name(dice_.Pick(names_));
      case 4:
        return Any(*graph.mutable_output()).set_name(dice_.Pick(names_));
      case 5:
        return Any(*graph.mutable_input()).clear_type();
      case 6:
        return MakeSparse(graph);
      case 7:
        return MakeFunction(graph);
      default:
        return Any(*model_.mutable_opset_import()).set_version(dice_.Below(31));
    }
  }

  onnx::ModelProto& model_;
  Dice& dice_;
  std::vector<GraphProto*> graphs_;
  std::vector<TensorProto*> tensors_;
  std::vector<std::string> names_ = {""};
};

}  // namespace

void MutateModel(onnx::ModelProto& model, const onnx::ModelProto& donor, Dice& dice) {
  Mutator(model, dice).Run(donor.graph());
}

}  // namespace greenroom::fuzz
