// The gradients of the ops that read an image at coordinates which come from the data.

#include "graph/gradients/backward.h"
#include "graph/kernel_ops/image_ops.h"

namespace greenroom {
namespace {

Status GridSample(Backward& back) {
  const std::vector<ValueId> inputs = {back.in(0), back.in(1), back.dy()};
  back.GiveKernel(0, kernel_op::kGridSampleInputGrad, inputs);
  back.GiveKernel(1, kernel_op::kGridSampleGridGrad, inputs);
  return {};
}

// As in torchvision, the regions get none.
auto OverRegions(std::string_view kernel) {
  return [=](Backward& back) {
    std::vector<ValueId> inputs = back.node().inputs;
    inputs.push_back(back.out());
    inputs.push_back(back.dy());
    back.GiveKernel(0, kernel, std::move(inputs));
    return Status();
  };
}

}  // namespace

GradientRules SamplingRules() {
  return {{kernel_op::kGridSample, GridSample},
          {kernel_op::kRoiAlign, OverRegions(kernel_op::kRoiAlignGrad)},
          {kernel_op::kMaxRoiPool, OverRegions(kernel_op::kMaxRoiPoolGrad)}};
}

}  // namespace greenroom
