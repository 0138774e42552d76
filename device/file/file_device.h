#pragma once

#include <memory>
#include <string>

#include "device/device.h"

namespace greenroom {

// Where the CPU swaps to: a device with no kernels, whose memory is nameless files in `folder` and
// whose streams are I/O threads. Refuses a folder in which it cannot make a file. With no folder it
// has no memory, and only reads what the host has mapped from files of its own.
Result<std::shared_ptr<Device>> MakeFileDevice(const std::string& folder);

}  // namespace greenroom
