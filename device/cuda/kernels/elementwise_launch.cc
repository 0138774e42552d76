#include "device/cuda/kernels/elementwise_launch.h"

#include <algorithm>

#include "base/errors.h"
#include "device/cuda/kernels/chain_source.h"
#include "device/cuda/kernels/make_geometry.h"

namespace greenroom::cuda {

Result<ElementwiseLaunch> ElementwiseLaunch::Prepare(Gpu& gpu, const Expression& expression,
                                                     std::span<const Operand> operands,
                                                     const Operand& output) {
  std::vector<Layout> walks;
  std::vector<DType> types;
  for (const Operand& operand : operands) {
    walks.push_back(operand.layout.BroadcastTo(output.layout.dims));
    types.push_back(operand.dtype);
  }
  walks.push_back(output.layout);
  AlignAxesToLast(walks);
  const Layout& written = walks.back();
  if (written.rank() > kElementwiseAxes) {
    return Unsupported("the operands' layouts need {} axes, and CUDA's kernel has {}",
                       written.rank(), kElementwiseAxes);
  }

  const Groups groups =
      MakeGroups(ElementCount(written.dims), written.dims.back(), LanesOf(expression.compute));
  GR_ASSIGN(CUfunction chain, gpu.Chain(ChainSource(expression, types, output.dtype)));
  ElementwiseLaunch launch(Grid(gpu, chain, "a chain", groups.count));
  launch.parameters_ = {.groups = groups, .rows = RowsOf<kElementwiseAxes>(written)};
  launch.divides_ = std::ranges::any_of(expression.code, [&](const Instruction& instruction) {
    return expression.DividesIntegers(instruction);
  });
  for (size_t i = 0; i < operands.size(); ++i) {
    launch.parameters_.inputs[i].strides = StridesOf<kElementwiseAxes>(walks[i]);
    launch.sources_.push_back(operands[i].input);
  }
  return launch;
}

Status ElementwiseLaunch::operator()(const LaunchArgs& args) const {
  auto parameters = parameters_;
  parameters.output = args.outputs[0];
  if (divides_) parameters.fault = &TargetOf(args).index_fault()->raised;
  for (size_t i = 0; i < sources_.size(); ++i) {
    parameters.inputs[i].data = sources_[i] ? args.inputs[*sources_[i]] : args.outputs[0];
  }
  return grid_.Launch(args, parameters);
}

}  // namespace greenroom::cuda
