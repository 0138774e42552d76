#pragma once

#include <memory>

#include "session/c/greenroom.h"

namespace greenroom::c {

// A device that a plug-in has opened. Its pool, streams, events and kernels share it, so it closes
// after the last of them.
struct PluginDevice {
  PluginDevice(std::shared_ptr<const GrBackend> backend, int device_id)
      : table(std::move(backend)), id(device_id) {}
  PluginDevice(const PluginDevice&) = delete;
  PluginDevice& operator=(const PluginDevice&) = delete;
  ~PluginDevice() {
    if (open && table->close != nullptr) table->close(handle);
  }

  const std::shared_ptr<const GrBackend> table;
  const int id;
  bool open = false;
  void* handle = nullptr;
};

}  // namespace greenroom::c
