#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "graph/model.h"
#include "graph/tensor.h"

namespace greenroom {

// Reads an ONNX file, with its external data.
Result<Model> LoadModel(const std::string& path);

// The extension picks the format: .npy for NumPy's, .pb for an ONNX TensorProto. Saving replaces
// the file whole or not at all; `name` goes into a .pb file.
Result<Tensor> LoadTensor(const std::string& path);
Status SaveTensor(const std::string& path, const Tensor& tensor, const std::string& name = "");

// The ops that LoadModel accepts, sorted.
std::vector<std::string> SupportedOps();

}  // namespace greenroom
