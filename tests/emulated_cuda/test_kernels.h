// The parameters of the kernels that the emulator's own tests launch.
#pragma once

#include <cstdint>

namespace greenroom::cuda {

struct TestParameters {
  const float* in;
  float* out;
  std::int64_t count;
  std::int64_t stride = 1;
  float addend = 0;
};

}  // namespace greenroom::cuda
