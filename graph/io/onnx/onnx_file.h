// ONNX's two kinds of file: models and single tensors. No protobuf type shows here.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/io/onnx/load_options.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/model.h"
#include "graph/tensor/run_value.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Reads a model and its external data, which must lie in the model's folder or below it.
Result<Model> ReadOnnxModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                            const std::string& swap_directory, const LoadOptions& options);
// The same for a file's contents, of which the model keeps nothing. It can have no external data.
Result<Model> ParseOnnxModel(std::span<const std::byte> bytes,
                             const std::vector<CustomOp>& custom_ops,
                             const std::string& swap_directory, const LoadOptions& options);

// `output_specs` gives the type of every output, or none, which leaves them to the model's
// declarations and to ONNX's inference.
Status WriteOnnxModel(const std::string& path, const Model& model,
                      const std::vector<InputSpec>& output_specs);

Result<Tensor> ReadOnnxTensor(const std::string& path);
// For a `spec` that is a sequence or an optional.
Result<RunValue> ReadOnnxValue(const std::string& path, const InputSpec& spec);
Result<std::string> EncodeOnnxTensor(const Tensor& tensor, const std::string& name);

// The ops that have no definition here, and run through their ONNX function bodies.
std::vector<std::string> FunctionOpNames();

}  // namespace greenroom
