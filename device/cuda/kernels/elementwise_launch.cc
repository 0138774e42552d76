#include "device/cuda/kernels/elementwise_launch.h"

#include <algorithm>

#include "base/errors.h"
#include "device/cuda/kernels/make_geometry.h"
#include "device/cuda/kernels/slot_program.h"

namespace greenroom::cuda {

Result<ElementwiseLaunch> ElementwiseLaunch::Prepare(Gpu& gpu, const Expression& expression,
                                                     std::span<const Operand> operands,
                                                     const Operand& output) {
  const std::optional<SlotProgram> program = SlotProgram::From(expression);
  if (!program) return Unsupported("CUDA cannot interpret {}", expression.ToString());
  std::vector<Layout> walks;
  for (const size_t input : program->inputs) {
    walks.push_back(operands[input].layout.BroadcastTo(output.layout.dims));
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
  GR_ASSIGN(Grid grid, Grid::For(gpu, TypedKernel("Elementwise", expression.compute), groups.count,
                                 kElementwiseThreads));
  ElementwiseLaunch launch(std::move(grid));
  launch.parameters_ = {.groups = groups,
                        .rows = RowsOf<kElementwiseAxes>(written),
                        .output_dtype = output.dtype,
                        .input_count = static_cast<int>(program->inputs.size()),
                        // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization)
                        .step_count = static_cast<int>(program->steps.size())};
  launch.divides_ = std::ranges::any_of(expression.code, [&](const Instruction& instruction) {
    return expression.DividesIntegers(instruction);
  });
  std::ranges::copy(program->steps, launch.parameters_.steps);
  for (size_t slot = 0; slot < program->inputs.size(); ++slot) {
    const Operand& operand = operands[program->inputs[slot]];
    launch.parameters_.inputs[slot] = {nullptr, operand.dtype,
                                       StridesOf<kElementwiseAxes>(walks[slot])};
    launch.sources_.push_back(operand.input);
  }
  return launch;
}

Status ElementwiseLaunch::operator()(const LaunchArgs& args) const {
  ElementwiseParameters parameters = parameters_;
  parameters.output = args.outputs[0];
  if (divides_) parameters.fault = &TargetOf(args).index_fault()->raised;
  for (size_t slot = 0; slot < sources_.size(); ++slot) {
    parameters.inputs[slot].data = sources_[slot] ? args.inputs[*sources_[slot]] : args.outputs[0];
  }
  return grid_.Launch(args, parameters);
}

}  // namespace greenroom::cuda
