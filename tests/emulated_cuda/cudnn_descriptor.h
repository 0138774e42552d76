// A descriptor of cuDNN's graph API: its attributes, and what finalising makes of them.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/cudnn_graph.h"

namespace greenroom::cuda::emulated {

struct Descriptor : Object {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::string bytes;
    std::vector<std::shared_ptr<Descriptor>> descriptors;
  };

  bool Has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }

  // These refuse the call unless the attribute is set, with that type.
  const Attribute& Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) const;
  const Descriptor& Child(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t of) const;
  template <class T>
  std::vector<T> List(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) const {
    const std::string& bytes = Get(name, type).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  Sizes Integers(cudnnBackendAttributeName_t name) const {
    return List<std::int64_t>(name, CUDNN_TYPE_INT64);
  }
  bool Flag(cudnnBackendAttributeName_t name) const {
    return Has(name) && List<char>(name, CUDNN_TYPE_BOOLEAN)[0] != 0;
  }

  // Of a tensor, an operation or an operation graph, it also fills `graph` or `tensor`.
  void Finalize();

  cudnnBackendDescriptorType_t kind = CUDNN_BACKEND_TENSOR_DESCRIPTOR;
  bool finalized = false;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;
  GraphTensor tensor;
  OperationGraph graph;
  bool resizes = false;
  Engine engine;  // Of an engine, its configuration or an execution plan.
};

}  // namespace greenroom::cuda::emulated
