#include "device/cuda/kernels/grid.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {
namespace {

constexpr std::int64_t kBlocksPerMultiprocessor = 64;

}  // namespace

Result<Grid> Grid::For(Gpu& gpu, const std::string& kernel, std::int64_t items) {
  GR_ASSIGN(CUfunction function, gpu.Function(kernel.c_str()));
  return Grid(gpu, function, kernel, items);
}

Grid::Grid(Gpu& gpu, CUfunction function, std::string_view name, std::int64_t items)
    : gpu_(&gpu),
      call_(Format("cuLaunchKernel of {}", name)),
      function_(function),
      block_threads_(std::bit_ceil(
          static_cast<unsigned>(std::clamp<std::int64_t>(items, kWarpThreads, kBlockThreads)))),
      blocks_(static_cast<unsigned>(
          std::clamp<std::int64_t>(DivideRoundingUp(items, block_threads_), 1,
                                   gpu.multiprocessors() * kBlocksPerMultiprocessor))) {}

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
