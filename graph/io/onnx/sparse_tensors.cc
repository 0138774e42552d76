#include "graph/io/onnx/sparse_tensors.h"

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "graph/io/onnx/nested_graphs.h"
#include "graph/io/onnx/packed_elements.h"
#include "graph/io/onnx/proto_values.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

// A few bytes of a file can describe any size.
constexpr Bytes kMostDensified = Bytes::MiB(1024);

// The row-major position of each of `count` values.
Result<Dims> Positions(const Tensor& indices, std::int64_t count, const Dims& dims) {
  const bool flat = indices.dims() == Dims{count};
  const Dims coordinates = {count, std::ssize(dims)};
  GR_REQUIRE(IsInteger(indices.dtype()) && (flat || indices.dims() == coordinates),
             "its indices are {}, for {} values in {}", indices.type().ToString(), count,
             ToString(dims));
  const Dims limits = flat ? Dims{ElementCount(dims)} : dims;
  const Dims numbers = indices.ToIntegers();
  auto next = numbers.begin();
  Dims positions(count);
  for (std::int64_t& position : positions) {
    for (const std::int64_t limit : limits) {
      GR_REQUIRE(*next >= 0 && *next < limit, "index {} is out of range for {}", *next,
                 ToString(dims));
      position = position * limit + *next++;
    }
  }
  return positions;
}

class Densifier {
 public:
  explicit Densifier(std::string file) : file_(std::move(file)) {}

  Status InNodes(NodeProtos& nodes) {
    std::vector<onnx::GraphProto*> graphs;
    CollectGraphs(nodes, graphs);
    for (onnx::GraphProto* const graph : graphs) GR_TRY(InInitializers(*graph));
    for (onnx::NodeProto* const node : AllNodes(nodes)) {
      if (node->op_type() != "Constant") continue;
      for (onnx::AttributeProto& attribute : *node->mutable_attribute()) {
        if (attribute.name() != "sparse_value" || !attribute.has_sparse_tensor()) continue;
        GR_TRY(Densify(attribute.sparse_tensor(), *attribute.mutable_t())
                   .In("the sparse_value of node " + Quoted(node->name())));
        attribute.clear_sparse_tensor();
        attribute.set_name("value");
        attribute.set_type(onnx::AttributeProto::TENSOR);
      }
    }
    return {};
  }

  Status InInitializers(onnx::GraphProto& graph) {
    for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
      GR_TRY(Densify(sparse, *graph.add_initializer())
                 .In("sparse initializer " + Quoted(sparse.values().name())));
    }
    graph.clear_sparse_initializer();
    return {};
  }

 private:
  Status Densify(const onnx::SparseTensorProto& sparse, onnx::TensorProto& proto) {
    GR_ASSIGN(const Tensor values, ImportTensor(sparse.values(), file_));
    GR_REQUIRE(values.dims().size() == 1, "its values are {}, not a vector",
               values.type().ToString());
    const TensorType type{values.dtype(), Dims(sparse.dims().begin(), sparse.dims().end())};
    GR_TRY(type.Check());
    total_ += type.bytes();
    if (total_ > kMostDensified) {
      return Unsupported("as {}, it takes the model's sparse tensors past their limit of {}",
                         type.ToString(), kMostDensified.ToString());
    }
    Dims positions;
    if (values.size() > 0) {
      GR_ASSIGN(const Tensor indices, ImportTensor(sparse.indices(), file_));
      GR_ASSIGN(positions, Positions(indices, values.size(), type.dims));
    }
    GR_ASSIGN(const Tensor dense, Tensor::Allocate(type));
    std::memset(dense.data(), 0, type.bytes().count());
    const size_t size = SizeOf(type.dtype);
    for (size_t i = 0; i < positions.size(); ++i)
      std::memcpy(dense.data<char>() + positions[i] * size, values.data<char>() + i * size, size);

    GR_ASSIGN(const Tensor packed, Packed(dense));
    proto.Clear();
    proto.set_name(sparse.values().name());
    proto.set_data_type(sparse.values().data_type());
    *proto.mutable_dims() = sparse.dims();
    proto.set_raw_data(packed.data(), packed.type().bytes().count());
    return {};
  }

  const std::string file_;
  Bytes total_;
};

}  // namespace

Status DensifySparseTensors(onnx::ModelProto& model, const std::string& file) {
  Densifier densifier(file);
  for (onnx::FunctionProto& function : *model.mutable_functions())
    GR_TRY(densifier.InNodes(*function.mutable_node()));
  GR_TRY(densifier.InInitializers(*model.mutable_graph()));
  return densifier.InNodes(*model.mutable_graph()->mutable_node());
}

}  // namespace greenroom
