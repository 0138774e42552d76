// What kernels need from the device and from a stream.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"
#include "device/cuda/api.h"
#include "device/stream.h"

namespace greenroom::cuda {

// Where float32 operands may be rounded to TF32.
struct Tf32 {
  bool products = false;
  bool convolutions = false;
};

// One open GPU. Thread-safe, and it outlives its kernels.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const Api& api() const = 0;
  virtual int multiprocessors() const = 0;
  virtual Tf32 tf32() const = 0;

  // A kernel of ours, by its extern "C" name.
  virtual Result<CUfunction> Function(const char* name) = 0;
  // The kernel `Chain` of `source`, which may use all of device_code/elementwise.cuh.
  virtual Result<CUfunction> Chain(const std::string& source) = 0;
  virtual cublasLtHandle_t cublas() const = 0;

  // Each names `call` in its error, and marks the device lost if the error is one that stays.
  virtual Status Check(CUresult result, std::string_view call) = 0;
  virtual Status Check(cublasStatus_t result, std::string_view call) = 0;
  virtual Status Check(cudnnStatus_t result, std::string_view call) = 0;
};

// Where a kernel reports an index that is out of range, instead of reading at it, or a divisor of
// 0. It lies in mapped host memory, and the stream turns it into an error when its work completes.
struct IndexFault {
  std::int64_t raised;
  std::int64_t index;
  std::int64_t size;
};

// What LaunchArgs::stream is on this device. The GPU's context is current while a kernel is built,
// packed or launched. A launch may be under capture, so it must neither allocate nor synchronise.
class LaunchTarget : public Stream {
 public:
  void* handle() const final { return cuda_stream(); }
  virtual CUstream cuda_stream() const = 0;
  virtual cudnnHandle_t cudnn() const = 0;      // Already set to this stream.
  virtual IndexFault* index_fault() const = 0;  // As the device addresses it.
};

}  // namespace greenroom::cuda
