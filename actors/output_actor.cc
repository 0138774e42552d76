#include "actors/output_actor.h"

#include "actors/executor.h"
#include "base/errors.h"

namespace greenroom {
namespace {

// It keeps the pool alive, so an output may outlive its engine.
class OwnedBlock {
 public:
  OwnedBlock(std::shared_ptr<Allocator> allocator, Block block)
      : allocator_(std::move(allocator)), block_(block) {}
  OwnedBlock(const OwnedBlock&) = delete;
  OwnedBlock& operator=(const OwnedBlock&) = delete;
  ~OwnedBlock() { std::ignore = allocator_->Free(block_); }

 private:
  std::shared_ptr<Allocator> allocator_;
  Block block_;
};

}  // namespace

void OutputActor::Receive(const Message& /*message*/) {
  Run& run = *step_.run;
  step_.executor.variables().EndStep();
  run.Fail(CatchExceptions([&] { return HandOver(); }));
  // A single step is the common case, and saves a message.
  if (run.queue == nullptr && run.options.steps.value_or(1) == 1)
    return step_.executor.Finish(step_);
  step_.Send(step_.loop_count, Message::Kind::kStepDone);
}

Status OutputActor::HandOver() {
  Run& run = *step_.run;
  const Program& program = step_.program;
  run.outputs.reserve(program.outputs.size());
  for (const auto& [name, type, address] : program.outputs) {
    std::shared_ptr<void> storage;
    if (const Block block = step_.blocks[address.slot]; block.data != nullptr) {
      const auto& allocator = program.devices[program.slots[address.slot].device]->allocator();
      storage = {std::make_shared<OwnedBlock>(allocator, block), block.data};
      step_.blocks[address.slot] = {};
    }
    run.outputs.emplace_back(type.dtype, Layout::Dense(type.dims), std::move(storage));
  }
  if (!run.options.interop.outputs.empty()) run.outputs.clear();
  if (run.failed() || !run.options.on_step) return {};
  step_.workers.ShareBacklog();
  return run.options.on_step(run.steps_done, run.outputs);
}

}  // namespace greenroom
