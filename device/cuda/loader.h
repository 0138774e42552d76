// Fills the function table from NVIDIA's shared libraries. They stay loaded for the rest of the
// process, because they run threads of their own. Thread-safe.
#pragma once

#include <string>

#include "base/status.h"
#include "device/cuda/api.h"

namespace greenroom::cuda {

// The major versions are those of the headers that this was compiled with.
struct LibraryNames {
  std::string driver = "libcuda.so.1";
  std::string cublas = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  std::string cudnn = "libcudnn.so." + std::to_string(CUDNN_MAJOR);
  std::string nvrtc = "libnvrtc.so." + std::to_string(CUDA_VERSION / 1000);
};

Status LoadDriver(Api& api, const LibraryNames& names = {});
// Looks where the dynamic loader does, then in $CUDA_HOME and /usr/local/cuda.
Status LoadMathLibraries(Api& api, const LibraryNames& names = {});

}  // namespace greenroom::cuda
