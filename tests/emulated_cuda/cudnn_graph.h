// An operation graph of cuDNN as its stand-in holds it.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <map>
#include <vector>

#include "tests/emulated_cuda/dense_math.h"

namespace greenroom::cuda::emulated {

using Sizes = std::vector<std::int64_t>;

struct GraphTensor {
  std::int64_t id = 0;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Sizes sizes, strides;
  std::int64_t alignment = 0;
  bool is_virtual = false;
  bool by_value = false;
};

struct GraphOperation {
  cudnnBackendDescriptorType_t kind = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
  std::vector<GraphTensor> inputs;  // A gradient's first is that of the output.
  GraphTensor output;
  int mode = 0;  // Of a pointwise operation or a reduction.
  std::int64_t axis = 0;
  Sizes pads_begin, pads_end, strides, dilations;

  bool convolves() const { return !strides.empty(); }
  // A convolution's input, weights and output.
  const GraphTensor& x() const;
  const GraphTensor& w() const;
  const GraphTensor& y() const;
};

// Each comes after those that it reads.
using OperationGraph = std::vector<GraphOperation>;

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool compiles = false;
  std::int64_t workspace = 0;
};

// Refuses the call if the tensors do not fit the operation.
void CheckOperation(const GraphOperation& operation);

// Those that take the graph within their documented limits. The least exact comes first, so that
// callers have to read the notes.
std::vector<Engine> EnginesFor(const OperationGraph& graph, bool resizes);

struct GraphLaunch {
  // Only as the operation that is executing.
  void operator()() const;

  OperationGraph graph;
  std::map<std::int64_t, std::uintptr_t> addresses;
  std::map<std::int64_t, float> scalars;
  bool tensor_cores = false;
  Workspace workspace;
};

}  // namespace greenroom::cuda::emulated
