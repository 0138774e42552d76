#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/tensor/tensor_type.h"

namespace greenroom {

struct Graph;

// The sizes that a dimension may have, with both ends.
struct DimRange {
  std::int64_t lowest = 0;
  std::int64_t highest = static_cast<std::int64_t>(kMaxTensorBytes.count());

  bool Holds(std::int64_t size) const { return size >= lowest && size <= highest; }
  bool is_bounded() const { return highest < DimRange().highest; }
};

// An input as the model declares it. It also describes an output, or a value of a GraphBuilder.
struct InputSpec {
  static constexpr std::int64_t kUnknown = -1;

  std::string name;
  DType dtype = DType::kFloat32;
  bool has_rank = true;
  Dims dims;                           // kUnknown where compilation supplies the size.
  std::vector<std::string> dim_names;  // Empty, or one for each dimension; "" if it has none.
  // Its values decide shapes, as those of a Reshape's second input do, so compilation needs them.
  bool decides_shapes = false;
  // For these two, the fields above describe the tensors inside.
  bool is_sequence = false;
  bool is_optional = false;
  // Set for a map, or a sequence of maps. `dtype` is then that of the values.
  std::optional<DType> key_dtype;
  std::vector<DimRange> ranges;  // Empty, or one for each dimension.
  // False for a result whose type only compilation or a run can tell. It then has no rank either.
  bool has_dtype = true;

  bool is_tensor() const { return !is_sequence && !is_optional && !key_dtype; }
  std::string ShapeToString() const;  // "[batch, 3, ?]"
};

// What an ONNX file says about itself. None of it changes what the model computes.
struct ModelMetadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::int64_t model_version = 0;
  std::string doc_string;
  std::string graph_name;
  // ONNX's metadata_props. Keys that begin with "ai.greenroom." belong to the file format, and are
  // neither listed nor saved.
  std::map<std::string, std::string> properties;

  friend bool operator==(const ModelMetadata&, const ModelMetadata&) = default;
};

// A validated graph that is ready to compile. Immutable and cheap to copy.
class Model {
 public:
  const std::vector<InputSpec>& inputs() const;
  // Inputs that the file has values for, and that are constants; see LoadOptions::given_inputs.
  const std::vector<std::string>& defaulted_inputs() const;
  std::vector<std::string> output_names() const;
  // Each output's name, type and shape, as the file declares them or else as GraphBuilder::TypeOf
  // would infer them.
  std::vector<InputSpec> outputs() const;
  // SaveModel, ExportModel and GraphBuilder::Import keep it.
  const ModelMetadata& metadata() const;

  // For the engine's own layers. FromGraph validates `graph` and sorts its nodes.
  static Result<Model> FromGraph(Graph graph);
  const Graph& graph() const { return *graph_; }
  bool has_copies() const { return graph_.use_count() > 1; }

 private:
  explicit Model(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  std::shared_ptr<const Graph> graph_;
};

}  // namespace greenroom
