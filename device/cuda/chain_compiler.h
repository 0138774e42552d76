#pragma once

#include <string>

#include "base/disk_cache.h"
#include "base/status.h"
#include "device/cuda/api.h"

namespace greenroom::cuda {

// Machine code for an elementwise chain, from `cache` or else from NVRTC. `architecture` is 90 for
// sm_90. It needs no GPU. Thread-safe.
Result<std::string> CompileChain(const Api& api, const std::string& source, int architecture,
                                 const DiskCache& cache);

}  // namespace greenroom::cuda
