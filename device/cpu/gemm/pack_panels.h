// Packs a constant float32 tensor into the panels of a PanelFormat.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/worker_pool.h"
#include "device/cpu/gemm/panel_format.h"
#include "device/kernel.h"

namespace greenroom::cpu {

// How a tensor is read as a matrix.
struct WeightOrder {
  // Transposes it so that the columns are last, and the other axes in the order of the depth.
  Layout (*arrange)(const Layout& weights) = [](const Layout& matrix) { return matrix; };
  std::string_view name = "matrix";  // Tells that order from others.
};

Packing PanelPacking(const KernelRequest& request, size_t input, const WeightOrder& order,
                     const PanelFormat& format);

// `weights` may be a slice, as the Packing allows.
void PackPanels(const Tensor& weights, const WeightOrder& order, const PanelFormat& format,
                WorkerPool& workers, float* to);

}  // namespace greenroom::cpu
