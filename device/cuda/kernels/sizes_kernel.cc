// Open sizes as a tensor. They are arguments of a launch, so nothing is copied from the host.

#include <algorithm>
#include <cstring>

#include "device/cuda/device_code/copy_parameters.h"
#include "device/cuda/kernels/grid.h"

namespace greenroom::cuda {
namespace {

constexpr size_t kMost = ImmediateParameters::kMost;

Result<BuiltKernel> BuildSizes(const KernelRequest& request, const BuildContext& context) {
  GR_ASSIGN(const Tensor sizes, SizesAsTensor(request.node.Ints("values"), request.output()));
  GR_ASSIGN(const Grid grid, Grid::For(context.gpu, "StoreImmediate", kMost));
  const size_t size = request.output().bytes().count();
  return MakeKernel(DensePlan(request, "cuda immediate"),
                    [sizes, size, grid](const LaunchArgs& args) {
                      for (size_t done = 0; done < size; done += kMost) {
                        ImmediateParameters p{args.out<std::uint8_t>() + done,
                                              static_cast<int>(std::min(kMost, size - done))};
                        std::memcpy(p.bytes, sizes.data<std::byte>() + done, p.count);
                        GR_TRY(grid.Launch(args, p));
                      }
                      return Status();
                    });
}

}  // namespace

KernelDef SizesKernel() { return {Always, BuildSizes}; }

}  // namespace greenroom::cuda
