#pragma once

#include <memory>

#include "device/stream.h"
#include "session/c/plugin_device.h"

namespace greenroom::c {

// One of the plug-in's streams; or a synchronous one, if it has none.
Result<std::unique_ptr<Stream>> MakePluginStream(const std::shared_ptr<const PluginDevice>& device);

}  // namespace greenroom::c
