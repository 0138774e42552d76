#pragma once

#include <memory>
#include <vector>

#include "base/id.h"
#include "device/device_lease.h"
#include "device/kernel.h"
#include "graph/shape/symbols.h"

namespace greenroom {

using DeviceId = Id<struct DeviceTag>;  // Among a program's devices.
using RecipeId = Id<struct RecipeTag>;
using Devices = IdVector<DeviceId, std::shared_ptr<DeviceLease>>;

// What it takes to build a kernel again for other sizes. Launches that are alike share one.
struct KernelRecipe {
  struct Operand {
    DType dtype = DType::kFloat32;
    SymbolicLayout layout;  // As it lies in every run, from its first element on.
    bool is_constant = false;
  };

  Node node;  // Its values are numbered by `operands`.
  DeviceId device;
  std::vector<Operand> operands;  // The inputs, and then the outputs.
  KernelPlan planned;             // Its reuses are those that the memory plan may rely on.
};
using KernelRecipes = IdVector<RecipeId, KernelRecipe>;

struct ResizedKernel {
  std::shared_ptr<const Kernel> kernel;  // It does nothing if the outputs are empty.
  Bytes workspace;
  double nanoseconds = 0;
  bool uses_all_threads = false;
};
using ResizedKernels = IdVector<RecipeId, ResizedKernel>;

// Each kernel takes its operands as the recipe has them, whatever layouts it would prefer.
Result<ResizedKernels> ResizeKernels(const KernelRecipes& recipes, const SizeValues& sizes,
                                     const Devices& devices);

// The size of a buffer: the workspace of a kernel, or else a formula.
struct OpenSize {
  Dim bytes;
  RecipeId workspace;

  bool is_open() const { return !bytes.is_fixed() || workspace.valid(); }
  Bytes At(const SizeValues& sizes, const ResizedKernels& kernels) const {
    return workspace.valid() ? kernels[workspace].workspace : Bytes(sizes(bytes));
  }
};

}  // namespace greenroom
