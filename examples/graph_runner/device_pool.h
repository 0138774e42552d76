#pragma once

#include <memory>

#include "device/registry.h"
#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// The pool of the device that the command line names.
inline Result<std::shared_ptr<Allocator>> DevicePool(const Engine& engine, const Options& options) {
  GR_ASSIGN(const DeviceName name, DeviceName::Parse(options.compile.device));
  GR_ASSIGN(const std::shared_ptr<Device> device, engine.registry().Open(name));
  return device->allocator();
}

}  // namespace greenroom::runner
