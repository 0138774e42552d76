// Kernels that are a few launches of ours in a row, over one set of parameters.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {

struct Pass {
  std::string kernel;
  std::int64_t threads;
};

inline std::int64_t ThreadsOf(const Teams& teams) { return teams.lines * teams.members; }

// `bind(parameters, args)` puts the addresses into a copy of `prepared` at each launch.
template <class Parameters, class Bind>
Result<BuiltKernel> MakePasses(Gpu& gpu, KernelPlan plan, const std::vector<Pass>& passes,
                               const Parameters& prepared, Bind bind) {
  std::vector<Grid> grids;
  for (const Pass& pass : passes) {
    GR_ASSIGN(Grid grid, Grid::For(gpu, pass.kernel, pass.threads));
    grids.push_back(std::move(grid));
  }
  return MakeKernel(std::move(plan),
                    [grids = std::move(grids), prepared, bind](const LaunchArgs& args) {
                      Parameters parameters = prepared;
                      bind(parameters, args);
                      for (const Grid& grid : grids) GR_TRY(grid.Launch(args, parameters));
                      return Status();
                    });
}

}  // namespace greenroom::cuda
