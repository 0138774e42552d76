#pragma once

#include <memory>
#include <type_traits>

#include "device/cuda/launch_target.h"

namespace greenroom::cuda {

// Owns a descriptor of cuBLASLt. It lies in host memory, and needs no current context.
template <class Handle>
using Descriptor = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Calls `create(&handle, arguments...)`, which is named `call`.
template <class Handle, class Create, class Destroy, class... Arguments>
Result<Descriptor<Handle>> MakeDescriptor(Gpu& gpu, const char* call, Create create,
                                          Destroy destroy, Arguments... arguments) {
  Handle handle = nullptr;
  GR_TRY(gpu.Check(create(&handle, arguments...), call));
  return Descriptor<Handle>(handle, destroy);
}

}  // namespace greenroom::cuda
