// The back end of a build without the CUDA Toolkit.

#include "base/errors.h"
#include "device/cuda/cuda_backend.h"

namespace greenroom {

Backend CudaBackend() {
  return {[] { return 0; },
          [](int /*id*/, const DeviceEnvironment&) -> Result<std::unique_ptr<Device>> {
            return Unavailable(
                "this build has no CUDA, because {}. Build again with CUDA_HOME set to CUDA 13 "
                "with cuDNN 9, or with GREENROOM_CUDA=install to take them from conda-forge",
                GR_CUDA_ABSENCE);
          }};
}

}  // namespace greenroom
