#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "session/greenroom.h"

namespace greenroom::runner {

// The input that `train` adds to a model. Models have inputs called "labels" of their own.
inline constexpr const char* kLabels = "--labels";

// .npy files with equally many rows: one for each of a model's inputs, and the labels.
struct DataSet {
  // `inputs` are as --input takes them.
  static Result<DataSet> Open(const Model& model, const std::vector<std::string>& inputs,
                              const std::string& labels);

  std::int64_t rows() const { return types.at(kLabels).dims[0]; }
  TensorType BatchOf(const std::string& input, std::int64_t size) const;

  std::map<std::string, std::string> paths;
  std::map<std::string, TensorType> types;  // With the element types of the model's inputs.
  // If the files have an extra leading axis, which counts batches. `types` have the two as one.
  std::optional<std::int64_t> batch_size;
};

// The batch size that the model fixes, if it does.
std::optional<std::int64_t> FixedBatchSize(const Model& model);

// `model`, with the sizes that `dims` give, each as --dim takes it.
Result<Model> WithDims(const Model& model, const std::vector<std::string>& dims);

// `model`, with the shapes of a batch of `data` for its inputs.
Result<Model> ForBatchesOf(const Model& model, const DataSet& data, std::int64_t batch_size);

}  // namespace greenroom::runner
