#include "session/eager/op_launcher.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"

namespace greenroom {
namespace {

// Whether `input` is in the memory of the op's device.
bool Resides(const OpValue& input, const BuiltOp& op) {
  if (op.devices.size() == 1) return input.on_host();
  return input.lent ? !input.on_host() : input.kind->accelerator == op.devices.front();
}

bool UsableInPlace(const OpValue& input, const BuiltOp& op) {
  if (!Resides(input, op)) return false;
  const auto address = reinterpret_cast<std::uintptr_t>(input.data);
  return op.devices.size() == 1 || address % op.devices.front()->alignment().count() == 0;
}

Result<Block> Take(const BuiltOp& op, const Slot& slot) {
  Allocator& allocator = op.devices[slot.device]->allocator();
  Block block;
  Status granted = allocator.Allocate({&slot.size, 1}, Lifetime::kTransient, {&block, 1});
  if (granted.ok()) return block;
  const MemoryStats stats = allocator.stats();
  if (granted.code() != StatusCode::kOutOfMemory || stats.limit == Bytes::Unlimited())
    return granted;
  return OutOfMemory("it needs {}, and results, runs and weights hold {} of the {} budget on {}",
                     slot.size.ToString(), stats.in_use.ToString(), stats.limit.ToString(),
                     op.program->devices[slot.device]->name().ToString());
}

}  // namespace

bool OpLauncher::Downloads(const OpJob& job) {
  return std::ranges::any_of(job.op->operands, [&](size_t operand) {
    const OpValue& input = *OpValue::Of(job.inputs[operand]);
    return !input.on_host() && !Resides(input, *job.op);
  });
}

Status OpLauncher::Allocate(OpJob& job) {
  Status status = CatchExceptions([&] { return TryAllocate(job); });
  if (status.ok()) return status;
  ReturnLoans(job);
  for (const OpTensor& output : job.outputs) {
    OpValue& value = *OpValue::Of(output);
    value.data = nullptr;
    if (value.block.data != nullptr)
      std::ignore = value.kind->allocator->Free(std::exchange(value.block, {}));
  }
  return status;
}

Status OpLauncher::TryAllocate(OpJob& job) {
  const BuiltOp& op = *job.op;
  const Program& program = *op.program;
  bases_.resize(std::max(bases_.size(), program.slots.size()));
  for (const SlotId slot : program.slots.ids()) {
    bases_[slot] = program.slots[slot].base;
    if (program.slots[slot].kind == Slot::Kind::kScratch) GR_TRY(Borrow(job, slot));
  }
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const OpValue& input = *OpValue::Of(job.inputs[op.operands[i]]);
    const SlotId slot = program.inputs[i].address.slot;
    bases_[slot] = input.data;
    if (!UsableInPlace(input, op)) GR_TRY(Borrow(job, slot));
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const SlotId slot = program.outputs[i].address.slot;
    if (program.slots[slot].size.empty()) continue;
    OpValue& output = *OpValue::Of(job.outputs[i]);
    GR_ASSIGN(output.block, Take(op, program.slots[slot]));
    bases_[slot] = output.data = output.block.data;
  }
  return {};
}

Status OpLauncher::Borrow(OpJob& job, SlotId slot) {
  const Slot& wanted = job.op->program->slots[slot];
  if (wanted.size.empty()) return {};
  OpJob::Loan& loan = job.loans.emplace_back(&job.op->devices[wanted.device]->allocator());
  GR_ASSIGN(loan.block, Take(*job.op, wanted));
  bases_[slot] = loan.block.data;
  return {};
}

void OpLauncher::ReturnLoans(OpJob& job) {
  for (const auto& [allocator, block] : job.loans) {
    if (block.data != nullptr) std::ignore = allocator->Free(block);
  }
  job.loans.clear();
}

Status OpLauncher::Launch(OpJob& job) {
  const BuiltOp& op = *job.op;
  const Program& program = *op.program;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const OpValue& input = *OpValue::Of(job.inputs[op.operands[i]]);
    if (!UsableInPlace(input, op)) GR_TRY(Stage(job, input, program.inputs[i].address.slot));
  }
  Stream& first = op.devices.front()->stream();
  for (const Segment& segment : program.segments) {
    Stream& stream = op.devices[program.streams[segment.stream]]->stream();
    // The host stands in for a kernel that the accelerator lacks.
    if (&stream != &first) GR_TRY(Synchronize(first));
    GR_TRY(LaunchSegment(program, segment, stream));
  }
  return {};
}

Status OpLauncher::Stage(OpJob& job, const OpValue& input, SlotId slot) {
  const BuiltOp& op = *job.op;
  const Bytes size = op.program->slots[slot].size;
  if (size.empty()) return {};
  Stream& stream = op.devices.front()->stream();
  if (Resides(input, op))
    return stream.Copy(bases_[slot], input.data, size, CopyDirection::kDeviceToDevice);
  if (input.on_host())
    return stream.Copy(bases_[slot], input.data, size, CopyDirection::kHostToDevice);
  OpDevice& source = *input.kind->accelerator;
  if (op.devices.size() == 1) return source.Download(bases_[slot], input.data, size);
  GR_ASSIGN(job.downloads.emplace_back(), Tensor::Allocate(input.kind->type));
  GR_TRY(source.Download(job.downloads.back().data(), input.data, size));
  return stream.Copy(bases_[slot], job.downloads.back().data(), size, CopyDirection::kHostToDevice);
}

Status OpLauncher::LaunchSegment(const Program& program, const Segment& segment, Stream& stream) {
  if (segment.begin == segment.end) return {};
  if (segment.transfer) {
    const std::span<const Address> ends = program.planned.AddressesOf(segment.begin);
    return stream.Copy(Resolve(ends[1]), Resolve(ends[0]), segment.transfer->size,
                       segment.transfer->direction);
  }
  return stream.Launch(program.launch_infos[segment.begin].name, [&]() -> Status {
    for (size_t index = segment.begin; index < segment.end; ++index) {
      pointers_.clear();
      for (const Address& address : program.planned.AddressesOf(index))
        pointers_.push_back(Resolve(address));
      const greenroom::Launch& launch = program.planned.launches[index];
      const std::span<void* const> all = pointers_;
      GR_TRY(launch.kernel->Launch({stream, all.first(launch.inputs),
                                    all.subspan(launch.inputs, launch.outputs), all.back()}));
    }
    return {};
  });
}

}  // namespace greenroom
