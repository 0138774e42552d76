// Kernels on a plug-in's device. It is offered each kernel op on dense row-major tensors, unfused.
// The engine needs copies between layouts and into variables on every device, so where the plug-in
// has none they are made of its plain copies.
#pragma once

#include <memory>

#include "device/kernel.h"
#include "session/c/plugin_device.h"

namespace greenroom::c {

bool PluginSupports(const PluginDevice& device, const Graph& graph, const Node& node);
Result<BuiltKernel> BuildPluginKernel(const std::shared_ptr<const PluginDevice>& device,
                                      const KernelRequest& request);

}  // namespace greenroom::c
