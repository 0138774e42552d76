#include "program/resize_plan.h"

#include <algorithm>

#include "memory/plan/live_profile.h"

namespace greenroom {
namespace {

// Gives the items' offsets, and sets the sizes of their arenas.
std::vector<Bytes> Stack(const Program& program, const SizeValues& values,
                         const ResizedKernels& kernels, Sizes& sizes) {
  const std::vector<ResizePlan::Item>& items = program.resizing->items;
  std::vector<Bytes> offsets(items.size());
  std::vector<Bytes> tops(items.size());
  SlotId arena;
  Bytes alignment;
  for (size_t i = 0; i < items.size(); ++i) {
    const ResizePlan::Item& item = items[i];
    if (std::exchange(arena, item.arena) != item.arena) {
      sizes.slots[arena] = {};
      alignment = program.alignments[program.slots[arena].device];
    }
    for (const std::uint32_t below : item.below) offsets[i] = std::max(offsets[i], tops[below]);
    tops[i] = (offsets[i] + item.size.At(values, kernels) + item.gap).RoundedUpTo(alignment);
    sizes.slots[arena] = std::max(sizes.slots[arena], tops[i]);
  }
  return offsets;
}

Bytes StepFootprint(const Program& program, const Sizes& sizes) {
  const Allocator& pool = *program.devices.front()->allocator();
  Bytes total;
  for (const SlotId id : program.slots.ids()) {
    const Slot& slot = program.slots[id];
    if (slot.device.index() == 0 && (slot.arena || slot.kind == Slot::Kind::kOutput))
      total += pool.Footprint(sizes.slots[id]);
  }
  if (program.resizing->lives.empty()) return total;
  std::vector<LiveRange> ranges;
  for (const auto& [slot, life] : program.resizing->lives)
    ranges.push_back({life.first, life.second, pool.Footprint(sizes.slots[slot])});
  return total + PeakLiveBytes(ranges, sizes.launches.size());
}

}  // namespace

Sizes Resize(const Program& program, const SizeValues& values, const ResizedKernels& kernels) {
  const ResizePlan& plan = *program.resizing;
  const Sizes& planned = program.planned;
  Sizes sizes{.launches = planned.launches,
              .addresses = planned.addresses,
              .slots = planned.slots,
              .transfers = planned.transfers};
  for (const Dim symbol : plan.symbols->symbols()) sizes.symbols.push_back(values(symbol));
  sizes.kernels.reserve(kernels.size());
  for (const ResizedKernel& resized : kernels) sizes.kernels.push_back(resized.kernel);
  for (const auto& [launch, recipe] : plan.launches)
    sizes.launches[launch].kernel = kernels[recipe].kernel.get();

  const std::vector<Bytes> offsets = Stack(program, values, kernels, sizes);
  for (const auto& [index, item, base, offset, buffer_size] : plan.addresses) {
    const bool is_empty = !buffer_size.is_fixed() && values(buffer_size) == 0;
    sizes.addresses[index].offset =
        base + (is_empty ? 0 : values(offset)) +
        (item == ResizePlan::kNoItem ? 0 : static_cast<std::int64_t>(offsets[item].count()));
  }
  for (const auto& [slot, size] : plan.slots) {
    const Bytes bytes = size.At(values, kernels);
    const Allocator& pool = *program.devices[program.slots[slot].device]->allocator();
    sizes.slots[slot] = program.slots[slot].whole_pages ? pool.Footprint(bytes) : bytes;
  }
  for (const auto& [segment, size] : plan.transfers)
    sizes.transfers[segment] = size.At(values, kernels);
  for (size_t i = 0; i < plan.inputs.size(); ++i)
    sizes.inputs.push_back({planned.inputs[i].dtype, values(plan.inputs[i])});
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    sizes.outputs.push_back({planned.outputs[i].dtype, values(plan.outputs[i])});
  sizes.step_footprint = StepFootprint(program, sizes);
  return sizes;
}

}  // namespace greenroom
