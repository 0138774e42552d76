#include <algorithm>
#include <memory>

#include "device/collective/collective_kernel.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "scheduler/build/kernel_builder.h"

namespace greenroom {
namespace {

// A model, not a measurement: a network of 10 Gbit/s.
double ExchangeNanoseconds(Bytes size) { return 50'000 + static_cast<double>(size.count()); }

}  // namespace

bool KernelBuilder::HasOneReader(ValueId value) {
  if (uses_.empty()) {
    uses_ = graph_.UseCounts();
    producers_ = graph_.Producers();
  }
  while (uses_[value] == 1 && producers_[value].valid()) {
    const Node& producer = graph_.nodes[producers_[value]];
    if (!IsView(producer)) return true;
    value = producer.inputs[0];
  }
  return false;
}

// A library touches nothing but groups. They are always the step's own scratch memory, which can be
// left to the library if it does not let go.
Status KernelBuilder::AddCollective(const Node& node, DeviceId device) {
  graph_.Fix(node);
  std::vector<ValueId> values = node.inputs;
  std::vector<Layout> layouts;
  layouts.reserve(values.size());
  for (ValueId& value : values) {
    const Dims dims = graph_.type(value).dims;
    Dims order = AllAxes(dims.size());
    if (graph_.constant(value) == nullptr) {
      const bool may_overwrite = HasOneReader(value);
      GR_ASSIGN(value, OnDevice(value, device));
      if (node.op != kernel_op::kReduceScatter) order = LocationOf(value).layout.MemoryOrder();
      if (!may_overwrite || result_.buffers[LocationOf(value).buffer].height > 0) {
        GR_ASSIGN(value, Copied(value, order, device));
      }
    }
    layouts.push_back(Layout::DenseInOrder(dims, order));
  }
  GR_ASSIGN(const BufferId bucket, Join(node.name, values, layouts, device, {}));
  const Bytes size = result_.buffers[bucket].size;

  Task task{.info = {node.name, node.op, "collective", graph_.type(node.outputs[0])},
            .device = device,
            .inputs = {{bucket}},
            .outputs = {{bucket}},
            .predecessors = ControlDependencies(node),
            .nanoseconds = ExchangeNanoseconds(size),
            .collective = true,
            .groups = {bucket}};
  const TaskId id(result_.tasks.size());
  if (last_collective_.valid()) task.predecessors.push_back(last_collective_);
  last_collective_ = id;

  const bool gathers = node.op == kernel_op::kAllGather;
  const bool in_place = !gathers && node.op != kernel_op::kReduceScatter;
  if (!in_place) {
    const TensorType& first = graph_.type(node.outputs[0]);
    const Bytes total = gathers ? Bytes(size.count() * first.dims[0]) : first.bytes();
    const BufferId whole = task.outputs[0].buffer =
        NewBuffer(node.name + ".result", device, total.count());
    task.groups.push_back(result_.Group(node.name + ".result", {&whole, 1}, Alignment(device)));
  }

  std::vector<CollectiveKernel::Part> parts;
  parts.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Location input = LocationOf(values[i]);
    const TensorType& type = graph_.type(node.outputs[i]);
    const Bytes offset = result_.buffers[input.buffer].offset;
    parts.push_back({offset, layouts[i]});
    Append(task.predecessors, input.ready);
    Layout layout = in_place ? layouts[i] : Layout::Dense(type.dims);
    if (gathers) {
      const size_t element = SizeOf(type.dtype);
      layout.strides[0] = static_cast<std::int64_t>(size.count() / element);
      std::ranges::copy(layouts[i].strides, layout.strides.begin() + 1);
      layout.offset = static_cast<std::int64_t>(offset.count() / element);
    }
    Place(node.outputs[i]) = {
        in_place ? input.buffer : task.outputs[0].buffer, Symbolic(layout), {id}};
  }
  task.kernel = std::make_shared<CollectiveKernel>(graph_, node, parts, device != host_);
  AddTask(std::move(task));
  return {};
}

}  // namespace greenroom
