// Converts tensors and types to and from DLPack's.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string>

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom::c {

inline constexpr DLDevice kHost{kDLCPU, 0};

// For a name such as "cuda:1". A plug-in's devices are kDLExtDev.
DLDevice DeviceOf(const std::string& name);
bool OnHost(const DLTensor& tensor);

// Its sizes are not checked, so that they may be unknown.
Result<TensorType> DeclaredType(const DLTensor& tensor);
// Uses the tensor's memory, wherever that is, and keeps `owner`. Its data may be null.
Result<Tensor> Borrow(const DLTensor& tensor, const std::shared_ptr<void>& owner = nullptr);
// As Borrow, for a tensor that must have its elements on the host.
Result<Tensor> BorrowFromHost(const DLTensor& tensor);

// With no data. It points into `dims` and `strides`, which may be null.
DLTensor Describe(DType dtype, const Dims& dims, const Dims* strides, DLDevice device);

struct CallDeleter {
  void operator()(DLManagedTensorVersioned* tensor) const { tensor->deleter(tensor); }
};
using Exported = std::unique_ptr<DLManagedTensorVersioned, CallDeleter>;
Exported Export(Tensor tensor, DLDevice device = kHost);

}  // namespace greenroom::c
