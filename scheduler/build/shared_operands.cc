#include <algorithm>
#include <set>

#include "scheduler/build/kernel_builder.h"

namespace greenroom {

bool KernelBuilder::CanJoin(ValueId value, DeviceId device, const Layout& layout) {
  constexpr int kDeepestNesting = 8;
  if (graph_.constant(value) != nullptr) return false;
  const Location& location = LocationOf(value);
  const Buffer& buffer = result_.buffers[location.buffer];
  return buffer.kind == Buffer::Kind::kTransient && buffer.device == device &&
         !buffer.group.valid() && buffer.height < kDeepestNesting &&
         Fills(value, location.buffer) && KnownEqual(location.layout.offset, 0) &&
         location.layout.SameStrides(Symbolic(layout));
}

Result<BufferId> KernelBuilder::Join(const std::string& name, std::vector<ValueId>& values,
                                     const std::vector<Layout>& layouts, DeviceId device,
                                     Bytes guard) {
  std::vector<BufferId> parts;
  std::set<BufferId> taken;
  for (size_t i = 0; i < values.size(); ++i) {
    if (graph_.constant(values[i]) == nullptr) {
      GR_ASSIGN(values[i], OnDevice(values[i], device));
    }
    if (!CanJoin(values[i], device, layouts[i]) || taken.contains(LocationOf(values[i]).buffer)) {
      GR_ASSIGN(values[i], Copied(values[i], layouts[i].MemoryOrder(), device));
    }
    parts.push_back(LocationOf(values[i]).buffer);
    taken.insert(parts.back());
  }
  return result_.Group(name, parts, Alignment(device), guard);
}

std::optional<Dims> KernelBuilder::OrderWithoutCopy(const Node& node, DeviceId device) {
  if (graph_.IsOpen(node)) return std::nullopt;
  const TensorType& output = graph_.type(node.outputs[0]);
  const ValueId largest = std::ranges::max(node.inputs, {}, [&](ValueId input) {
    return graph_.constant(input) == nullptr ? graph_.type(input).bytes() : Bytes();
  });
  if (graph_.constant(largest) != nullptr) return std::nullopt;
  Dims order = LocationOf(largest).layout.MemoryOrder();
  const auto outermost =
      std::ranges::find_if(order, [&](std::int64_t axis) { return output.dims[axis] > 1; });
  if (outermost == order.end() || *outermost != node.Int("axis")) return std::nullopt;
  const Bytes alignment = Alignment(device);
  Bytes offset;
  Bytes saved;
  for (const ValueId input : node.inputs) {
    const TensorType& type = graph_.type(input);
    if (offset != offset.RoundedUpTo(alignment) || type.bytes().empty()) return std::nullopt;
    if (CanJoin(input, device, Layout::DenseInOrder(type.dims, order))) saved += type.bytes();
    offset += type.bytes();
  }
  return saved + saved >= offset ? std::optional(std::move(order)) : std::nullopt;
}

Status KernelBuilder::AddConcat(const Node& node, DeviceId device, const Dims& order) {
  std::vector<ValueId> parts = node.inputs;
  std::vector<Layout> layouts;
  layouts.reserve(parts.size());
  for (const ValueId part : parts)
    layouts.push_back(Layout::DenseInOrder(graph_.type(part).dims, order));
  const ValueId output = node.outputs[0];
  GR_ASSIGN(const BufferId group,
            Join(std::string(graph_.values[output].name), parts, layouts, device, {}));
  Location whole{group, SymbolicLayout::DenseInOrder(graph_.shape(output), order),
                 ControlDependencies(node)};
  for (const ValueId part : parts) Append(whole.ready, LocationOf(part).ready);
  Place(output) = std::move(whole);
  return {};
}

Result<std::vector<BufferId>> KernelBuilder::JoinInputs(const Node& node, const KernelPlan& plan,
                                                        DeviceId device,
                                                        std::vector<ValueId>& inputs) {
  std::vector<BufferId> groups;
  for (const auto& [of_outputs, operands, guard] : plan.contiguous) {
    if (of_outputs || operands.empty()) continue;
    std::vector<ValueId> values;
    std::vector<Layout> layouts;
    for (const size_t i : operands) {
      values.push_back(inputs[i]);
      layouts.push_back(plan.inputs[i]);
    }
    GR_ASSIGN(groups.emplace_back(), Join(node.name + ".inputs", values, layouts, device, guard));
    for (size_t i = 0; i < operands.size(); ++i) inputs[operands[i]] = values[i];
  }
  return groups;
}

void KernelBuilder::JoinOutputs(const KernelPlan& plan, Task& task) {
  for (const auto& [of_outputs, operands, guard] : plan.contiguous) {
    if (!of_outputs || operands.empty()) continue;
    std::vector<BufferId> parts;
    parts.reserve(operands.size());
    for (const size_t i : operands) parts.push_back(task.outputs[i].buffer);
    task.groups.push_back(
        result_.Group(task.info.name + ".outputs", parts, Alignment(task.device), guard));
  }
}

ShortList<Reuse, 2> KernelBuilder::UsableReuses(const Node& node,
                                                const std::vector<ValueId>& inputs,
                                                const KernelPlan& plan, const Task& task) {
  const auto exact = [&](const Reuse& reuse) {
    const Operand& in = task.inputs[reuse.input];
    const ValueId out = node.outputs[reuse.output];
    const ValueId input = inputs[reuse.input];
    return in.buffer.valid() && graph_.constant(input) == nullptr &&
           KnownEqual(in.symbolic_offset(), 0) && Fills(out, in.buffer) &&
           SizeOf(graph_.type(input).dtype) == SizeOf(graph_.type(out).dtype) &&
           LocationOf(input).layout.SameStrides(LocationOf(out).layout);
  };
  ShortList<Reuse, 2> usable;
  for (const Reuse& reuse : plan.reuses) {
    if (reuse.output < node.in_place || std::ranges::count(plan.accumulators, reuse.output) > 0)
      continue;
    bool safe = true;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      if (task.inputs[i].buffer != task.inputs[reuse.input].buffer) continue;
      safe &= std::ranges::any_of(plan.reuses, [&](const Reuse& other) {
        return other.input == i && other.output == reuse.output && exact(other);
      });
    }
    if (safe) usable.push_back(reuse);
  }
  return usable;
}

}  // namespace greenroom
