#include "device/cuda/kernels/grid.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {

Result<Grid> Grid::For(Gpu& gpu, std::string kernel, std::int64_t items, int most_block_threads) {
  constexpr std::int64_t kBlocksPerMultiprocessor = 64;
  Grid grid;
  grid.gpu_ = &gpu;
  GR_ASSIGN(grid.function_, gpu.Function(kernel.c_str()));
  grid.call_ = "cuLaunchKernel of " + std::move(kernel);
  grid.block_threads_ = std::bit_ceil(
      static_cast<unsigned>(std::clamp<std::int64_t>(items, kWarpThreads, most_block_threads)));
  grid.blocks_ = static_cast<unsigned>(std::min(DivideRoundingUp(items, grid.block_threads_),
                                                gpu.multiprocessors() * kBlocksPerMultiprocessor));
  return grid;
}

Status Grid::LaunchWith(LaunchTarget& target, void* parameters) const {
  return gpu_->Check(
      gpu_->api().cuLaunchKernel(function_, blocks_, 1, 1, block_threads_, 1, 1,
                                 /*sharedMemBytes=*/0, target.cuda_stream(), &parameters, nullptr),
      call_);
}

std::string TypedKernel(std::string_view family, DType compute) {
  const std::string_view type = NameOf(compute);
  return Format("{}{}{}", family, static_cast<char>(type[0] - 'a' + 'A'), type.substr(1));
}

}  // namespace greenroom::cuda
