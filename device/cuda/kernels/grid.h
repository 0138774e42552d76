#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {

// One of the kernels of device_code/, and the threads that run it. Immutable; the Gpu must outlive
// it.
class Grid {
 public:
  // A thread for each of `items`, in blocks of a power of two. Past what fills the GPU several
  // times over there are fewer, and the kernel's grid-stride loop makes up for them.
  static Result<Grid> For(Gpu& gpu, const std::string& kernel, std::int64_t items);
  Grid(Gpu& gpu, CUfunction function, std::string_view name, std::int64_t items);

  // `parameters` must have the type that the kernel takes.
  template <class Parameters>
  Status Launch(const LaunchArgs& args, Parameters& parameters) const {
    return LaunchWith(TargetOf(args), &parameters);
  }

 private:
  Status LaunchWith(LaunchTarget& target, void* parameters) const;

  Gpu* gpu_;
  std::string call_;
  CUfunction function_;
  unsigned block_threads_;
  unsigned blocks_;
};

// The name of the kernel of `family` that computes in `compute`, such as "ReduceFloat32".
std::string TypedKernel(std::string_view family, DType compute);

}  // namespace greenroom::cuda
