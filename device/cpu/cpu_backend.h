#pragma once

#include <string>

#include "device/device.h"

namespace greenroom {

inline const char* const kCpuBackend = "cpu";

// The host as a device. Its streams are synchronous: a launch computes on the calling thread, with
// whichever of the engine's threads are idle.
Backend CpuBackend();

}  // namespace greenroom
