#pragma once

#include "device/device.h"

namespace greenroom {

inline const char* const kCudaBackend = "cuda";

// NVIDIA GPUs. Their libraries load when a device is first listed or opened. Where something is
// missing, the toolkit at build time included, there are no devices, and opening one says why.
//
// Opening a device reads two environment variables:
//   GREENROOM_CUDA_MEMORY        `mapped` (the default), or `plain` for no virtual memory mapping.
//   GREENROOM_CUDA_PINNED_LIMIT  the most page-locked host memory to hold, such as 2GiB.
Backend CudaBackend();

}  // namespace greenroom
