#include "actors/step/output_actor.h"

#include <algorithm>

#include "actors/run/executor.h"
#include "base/errors.h"
#include "device/collective/communicator.h"
#include "graph/tensor/copy_elements.h"

namespace greenroom {

void OutputActor::Receive(const Message& /*message*/) {
  Run& run = *step_.run;
  if (run.failed()) step_.scratch_forfeited = false;
  // The other ranks may have finished the step, and this one would then differ from them.
  if (step_.agreed.exchange(false) && run.failed()) step_.program.communicator->Break(run.status());
  const bool has_variables = !step_.program.variables.empty();
  const bool failed = run.failed();
  if (has_variables) step_.executor.variables().EndStep();
  run.Fail(CatchExceptions([&] { return HandOver(); }));
  if (has_variables) {
    const std::int64_t steps = run.options.steps.value_or(run.queue != nullptr ? 0 : 1);
    const bool updated = run.EndUpdates(/*more_steps=*/run.steps_done + 1 != steps);
    run.Annotate(!updated ? "the step updated no variable"
                 : failed ? "the step had begun to update its variables"
                          : "the last step was applied whole");
  }
  // A single step is the common case, and saves a message.
  if (run.queue == nullptr && run.options.steps.value_or(1) == 1)
    return step_.executor.Finish(step_);
  step_.Send(step_.loop_count, Message::Kind::kStepDone);
}

Tensor OutputActor::Take(size_t i) {
  const Program& program = step_.program;
  const Address address = program.outputs[i].address;
  const TensorType& type = step_.sizes().outputs[i];
  const Slot& slot = program.slots[address.slot];
  if (slot.kind == Slot::Kind::kInput) {
    const auto port = std::ranges::find(program.inputs, address.slot,
                                        [](const auto& input) { return input.address.slot; });
    const Tensor& donated = step_.run->inputs[port - program.inputs.begin()];
    return {
        type.dtype, Layout::Dense(type.dims), {std::make_shared<Tensor>(donated), donated.data()}};
  }
  const Block block = std::exchange(step_.blocks[address.slot], {});
  if (block.data == nullptr) return {type.dtype, Layout::Dense(type.dims), nullptr};
  if (block.serial == 0) {
    const auto grown = std::ranges::find(step_.run->growing, i, &Run::Growing::output);
    if (grown == step_.run->growing.end()) return step_.run->options.outputs[i];
    return {type.dtype, Layout::Dense(type.dims), grown->memory};
  }
  return {type.dtype, Layout::Dense(type.dims),
          OwnBlock(program.devices[slot.device]->allocator(), block)};
}

Status OutputActor::Deliver() {
  Run& run = *step_.run;
  const std::vector<Tensor>& buffers = run.options.outputs;
  std::vector<size_t> astray;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].size() == 0) continue;
    if (buffers[i].data() == run.outputs[i].data() && buffers[i].IsDense()) continue;
    astray.push_back(i);
    // One that lies in a donated input might be overwritten by the copy of another.
    if (step_.program.slots[step_.program.outputs[i].address.slot].kind == Slot::Kind::kInput) {
      GR_ASSIGN(run.outputs[i], run.outputs[i].Clone());
    }
  }
  for (const size_t i : astray) CopyElements(buffers[i], run.outputs[i]);
  run.outputs = buffers;
  return {};
}

Status OutputActor::HandOver() {
  Run& run = *step_.run;
  if (step_.program.ports_on_device) {
    GR_ASSIGN(run.outputs, step_.ports.Collect(step_));
  } else {
    run.outputs.reserve(step_.program.outputs.size());
    for (size_t i = 0; i < step_.program.outputs.size(); ++i) run.outputs.push_back(Take(i));
  }
  if (!run.options.interop.outputs.empty()) run.outputs.clear();
  if (run.failed()) return {};
  for (Tensor& output : run.outputs) {
    if (output.dtype() != DType::kString) continue;
    GR_ASSIGN(output, output.Clone());  // Its elements point into the inputs and the constants.
  }
  if (!run.options.outputs.empty()) GR_TRY(Deliver());
  if (!run.options.on_step) return {};
  step_.workers.ShareBacklog();
  return run.options.on_step(run.steps_done, run.outputs);
}

}  // namespace greenroom
