#include "actors/step/device_ports.h"

#include <algorithm>

#include "actors/step/step_state.h"
#include "base/text.h"

namespace greenroom {
namespace {

constexpr DeviceId kHost(1);
constexpr Bytes kLargestSentToHost(64);

Result<Tensor> Allocate(const Program& program, DeviceId device, const TensorType& type) {
  const std::shared_ptr<Allocator> pool = program.devices[device]->allocator();
  const Bytes size = type.bytes();
  Block block;
  GR_TRY(pool->Allocate({&size, 1}, Lifetime::kTransient, {&block, 1}));
  return Tensor(type.dtype, Layout::Dense(type.dims), OwnBlock(pool, block));
}

// The outputs that the caller gave, ascending: where each begins, and where it ends.
using Stretches = std::vector<std::pair<std::uintptr_t, std::uintptr_t>>;

bool Overlaps(const Stretches& outputs, const void* data, Bytes size) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  const auto next = std::ranges::upper_bound(outputs, begin, {}, &Stretches::value_type::second);
  return next != outputs.end() && next->first < begin + size.count();
}

}  // namespace

Status DevicePorts::Bind(StepState& step) {
  const Program& program = step.program;
  const Run& run = *step.run;
  Stretches outputs;
  for (size_t i = 0; i < run.options.interop.outputs.size(); ++i) {
    void* const data = run.options.interop.outputs[i];
    const Bytes size = step.sizes().outputs[i].bytes();
    const SlotId slot = program.outputs[i].address.slot;
    if (size.empty()) continue;
    step.blocks[slot].data = static_cast<std::byte*>(data);
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    outputs.emplace_back(begin, begin + size.count());
  }
  std::ranges::sort(outputs);

  for (size_t i = 0; i < run.inputs.size(); ++i) {
    const TensorType& type = step.sizes().inputs[i];
    std::byte*& data = step.blocks[program.inputs[i].address.slot].data;
    const bool is_there = run.on_device ? (*run.on_device)[i] : step.inputs_on_device;
    if (type.bytes().empty() || (is_there && !Overlaps(outputs, data, type.bytes()))) continue;
    const Result<Tensor> copy = Allocate(program, DeviceId(0), type);
    GR_TRY(copy.status().In("input " + Quoted(program.inputs[i].name)));
    copies_.push_back(*copy);
    const std::byte* const from = std::exchange(data, copy->data<std::byte>());
    GR_TRY(step.side_stream->Copy(
        data, from, type.bytes(),
        is_there ? CopyDirection::kDeviceToDevice : CopyDirection::kHostToDevice));
  }
  return {};
}

Result<std::vector<Tensor>> DevicePorts::Collect(StepState& step) {
  const Program& program = step.program;
  Run& run = *step.run;
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const TensorType& type = step.sizes().outputs[i];
    const Block block = std::exchange(step.blocks[program.outputs[i].address.slot], {});
    outputs.emplace_back(
        type.dtype, Layout::Dense(type.dims),
        block.serial != 0 ? OwnBlock(program.devices.front()->allocator(), block) : nullptr);
  }
  if (run.failed() || !run.options.interop.outputs.empty()) outputs.clear();
  if (run.on_device) run.on_device->assign(outputs.size(), false);

  // All of these stay until the side stream is done with them.
  std::vector<Tensor> sources = std::exchange(copies_, {});
  const auto download = [&](Tensor& output) -> Status {
    GR_ASSIGN(Tensor copy, Allocate(program, kHost, output.type()));
    sources.push_back(std::exchange(output, std::move(copy)));
    return step.side_stream->Copy(output.data(), sources.back().data(), output.type().bytes(),
                                  CopyDirection::kDeviceToHost);
  };
  Status status;
  for (size_t i = 0; i < outputs.size() && status.ok(); ++i) {
    const Bytes size = outputs[i].type().bytes();
    if (run.on_device && size > kLargestSentToHost) {
      (*run.on_device)[i] = true;
    } else if (!size.empty()) {
      status = download(outputs[i]).In("output " + Quoted(program.outputs[i].name));
    }
  }
  if (!sources.empty()) status.Update(Synchronize(*step.side_stream));
  GR_TRY(status);
  return outputs;
}

}  // namespace greenroom
