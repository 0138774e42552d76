#pragma once

#include <cstdint>
#include <optional>

#include "device/cuda/device_code/sort_parameters.h"
#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {

// A prepared sort of lines of entries, which lie at the start of a kernel's workspace. Immutable.
class LineSort {
 public:
  // No key has a bit above its low `key_bits`.
  static Result<LineSort> Prepare(Gpu& gpu, std::int64_t lines, std::int64_t length, int key_bits);

  // Adds the workspace and the time.
  void Plan(KernelPlan& plan) const;

  // Returns where in the workspace the sorted entries will be.
  Result<SortEntry*> Launch(const LaunchArgs& args) const;

 private:
  LineSort(const SortParameters& parameters, std::optional<Grid> tiles, Grid merge)
      : parameters_(parameters), tiles_(std::move(tiles)), merge_(std::move(merge)) {}

  SortParameters parameters_;
  std::optional<Grid> tiles_;
  Grid merge_;
};

}  // namespace greenroom::cuda
