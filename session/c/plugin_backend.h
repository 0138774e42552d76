// Device back ends that come as plug-ins, behind the table GrBackend.
#pragma once

#include <string>

#include "device/device.h"

struct GrBackend;

namespace greenroom::c {

struct Plugin {
  std::string name;
  Backend backend;
};

// The library stays loaded for the rest of the process, since it may have threads of its own.
Result<Plugin> LoadPlugin(const std::string& path);
// `table` must outlive the back end and all that comes from it.
Result<Plugin> AdaptPlugin(const GrBackend* table);

}  // namespace greenroom::c
