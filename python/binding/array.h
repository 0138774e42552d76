// Tensors that cross between Python and the engine without a copy. Everything here needs the GIL,
// but an Array may be dropped on any thread.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "graph/tensor/tensor.h"
#include "python/binding/interpreter.h"

namespace greenroom::python {

inline constexpr DLDevice kHost{kDLCPU, 0};

// Python's `Tensor`: a tensor, and where it lies.
struct Array {
  Tensor tensor;
  DLDevice device = kHost;
  bool read_only = false;
  // Keeps another library's memory alive. `tensor` only borrows that memory, so a run does not
  // decide on which thread it is given back.
  std::shared_ptr<void> owner;
  // On a GPU, the stream on which its producer may still be writing it.
  std::optional<void*> stream;

  bool on_host() const { return device.device_type == kDLCPU; }
};

// Points to `data` and owns nothing.
inline std::shared_ptr<void> Borrowed(void* data) { return {std::shared_ptr<void>(), data}; }

// Takes a Tensor, a buffer such as a NumPy array, a DLPack producer or an unused DLPack capsule.
Result<Array> Import(nb::handle source);
// As Import, for a tensor that the engine keeps. It must be in host memory.
Result<Tensor> ImportToKeep(nb::handle source);

// A list of Python Tensors, from tensors on the host.
nb::list Export(std::vector<Tensor> tensors);

DType ParseDType(std::string_view name);
DLDataType ToDLPack(DType dtype);
// The character that stands for it in Python's buffer protocol. The types of ml_dtypes have none.
const char* BufferFormat(DType dtype);

// The memory of one of the engine's devices, such as "cuda:1", and back.
DLDevice MemoryOf(std::string_view device);
std::string MemoryName(DLDevice device);

nb::tuple ToTuple(const Dims& dims);

}  // namespace greenroom::python
