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
  static Result<Grid> For(Gpu& gpu, std::string kernel, std::int64_t items,
                          int most_block_threads = kBlockThreads);

  // `parameters` must have the type that the kernel takes.
  template <class Parameters>
  Status Launch(const LaunchArgs& args, Parameters& parameters) const {
    return LaunchWith(TargetOf(args), &parameters);
  }

 private:
  Grid() = default;
  Status LaunchWith(LaunchTarget& target, void* parameters) const;

  Gpu* gpu_ = nullptr;
  std::string call_;
  CUfunction function_ = nullptr;
  unsigned blocks_ = 0;
  unsigned block_threads_ = 0;
};

// The name of the kernel of `family` that computes in `compute`, such as "ReduceFloat32".
std::string TypedKernel(std::string_view family, DType compute);

}  // namespace greenroom::cuda
