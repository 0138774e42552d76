#include "scheduler/build/build_kernels.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "device/custom_kernel.h"
#include "graph/ir/custom_op.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "scheduler/build/kernel_builder.h"
#include "scheduler/order/order_updates.h"

namespace greenroom {

Result<TaskGraph> KernelBuilder::Build() {
  const auto kernels = graph_.nodes.size() - std::ranges::count_if(graph_.nodes, IsView);
  result_.tasks.reserve(kernels + graph_.outputs.size());
  result_.buffers.reserve(kernels + graph_.inputs.size() + graph_.outputs.size());
  AddInputsAndVariables();
  for (const ValueId input : graph_.inputs) {
    if (!transfers_ports_ || graph_.type(input).bytes().empty()) continue;
    GR_ASSIGN(const ValueId uploaded, Transferred(input, kPrimaryDevice));
    Location location = LocationOf(uploaded);
    Place(input) = std::move(location);
  }
  const IdVector<NodeId, bool> fallible = FallibleNodes(graph_);
  for (const NodeId id : graph_.nodes.ids()) {
    const Node& node = graph_.nodes[id];
    if (const Status status = AddNode(node); !status.ok()) return status.In(node.Describe());
    if (fallible[id]) result_.tasks.back().fallible = true;
  }
  for (const Graph::Output& output : graph_.outputs) {
    GR_ASSIGN(const BufferId buffer, OutputBuffer(output.value));
    result_.outputs.push_back({output.name, graph_.type(output.value), buffer});
  }
  return std::move(result_);
}

Status KernelBuilder::AddNode(const Node& node) {
  if (IsView(node)) return AddView(node);
  const DeviceId device = DeviceFor(devices_, graph_, node);
  if (IsCollective(node)) return AddCollective(node, device);
  const std::optional<Dims> order =
      node.op == kernel_op::kConcat ? OrderWithoutCopy(node, device) : std::nullopt;
  return order ? AddConcat(node, device, *order) : AddKernel(node, device);
}

void KernelBuilder::AddInputsAndVariables() {
  const auto add = [&](ValueId id, Buffer buffer, const Layout& layout,
                       std::vector<TaskGraph::Port>& ports) {
    const Value& value = graph_.values[id];
    Place(id) = {result_.buffers.Add(std::move(buffer)), layout};
    ports.push_back({value.name, value.type, Place(id).buffer, layout});
  };
  for (const ValueId id : graph_.inputs) {
    add(id, {Buffer::Kind::kInput, graph_.values[id].name, ports_, graph_.type(id).bytes()},
        Layout::Dense(graph_.type(id).dims), result_.inputs);
  }
  for (const ValueId id : graph_.values.ids()) {
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::kVariable || !value.data) continue;
    const Layout layout = Layout::DenseInOrder(value.type.dims, value.data->layout().MemoryOrder());
    add(id, StoredBuffer(Buffer::Kind::kVariable, value, *value.data, kPrimaryDevice, layout),
        layout, result_.variables);
  }
}

KernelBuilder::Location& KernelBuilder::Place(ValueId value) {
  if (value.index() >= locations_.size()) locations_.resize(value.index() + 1);
  return locations_[value.index()];
}

const KernelBuilder::Location& KernelBuilder::LocationOf(ValueId value) {
  Location& location = Place(value);
  if (!location.buffer.valid()) {
    const Layout layout = CompactLayout(*graph_.constant(value));
    location = {constants_.Plain(value, host_, layout), layout};
  }
  return location;
}

ShortList<TaskId> KernelBuilder::ControlDependencies(const Node& node) {
  ShortList<TaskId> tasks;
  for (const ValueId value : node.after) Append(tasks, LocationOf(value).ready);
  return tasks;
}

Status KernelBuilder::AddView(const Node& node) {
  const Dims dims = graph_.type(node.outputs[0]).dims;
  ValueId source = node.inputs[0];
  // An input is uploaded once and whole, however many views of it there are.
  if (graph_.values[source].kind == ValueKind::kInput) {
    GR_ASSIGN(source, OnDevice(source, kPrimaryDevice));
  }
  if (!ViewLayout(node, LocationOf(source).layout, dims)) {
    GR_ASSIGN(source, InLayout(source, Layout::Dense(graph_.type(source).dims)));
  }
  Location view = LocationOf(source);
  view.layout = ViewLayout(node, view.layout, dims).value_or(Layout());
  Append(view.ready, ControlDependencies(node));
  Place(node.outputs[0]) = std::move(view);
  return {};
}

ValueId KernelBuilder::NewCopyOf(ValueId value) {
  return graph_.AddComputed(graph_.values[value].name, graph_.type(value));
}

Result<ValueId> KernelBuilder::Copied(ValueId value, const Dims& order, DeviceId device) {
  const ValueId copy = NewCopyOf(value);
  const Node node = CopyNode(graph_.values[value].name, value, copy, order);
  GR_TRY(AddKernel(node, device));
  return copy;
}

Result<ValueId> KernelBuilder::InLayout(ValueId value, const Layout& layout) {
  if (LocationOf(value).layout.SameStrides(layout)) return value;
  for (const ValueId copy : copies_[value]) {
    if (DeviceOf(copy) == DeviceOf(value) && LocationOf(copy).layout.SameStrides(layout))
      return copy;
  }
  GR_ASSIGN(const ValueId copy, Copied(value, layout.MemoryOrder(), DeviceOf(value)));
  copies_[value].push_back(copy);
  return copy;
}

Result<ValueId> KernelBuilder::OnDevice(ValueId value, DeviceId device) {
  if (DeviceOf(value) == device) return value;
  for (const ValueId copy : copies_[value]) {
    if (DeviceOf(copy) == device) return copy;
  }
  GR_ASSIGN(const ValueId copy, Transferred(value, device));
  copies_[value].push_back(copy);
  return copy;
}

Result<ValueId> KernelBuilder::Transferred(ValueId value, DeviceId device) {
  const Layout current = LocationOf(value).layout;
  const Layout layout = Layout::DenseInOrder(current.dims, current.MemoryOrder());
  GR_ASSIGN(const ValueId source, InLayout(value, layout));
  const ValueId copy = NewCopyOf(value);
  const Value& info = graph_.values[copy];
  const bool download = device == host_;
  Task task{.info = {info.name, download ? "Download" : "Upload", "transfer", info.type},
            .device = kPrimaryDevice,
            .transfer = Transfer{info.type.bytes(), download ? CopyDirection::kDeviceToHost
                                                             : CopyDirection::kHostToDevice}};
  Read(source, task);
  Write(copy, NewBuffer(info.name, device, info.type.bytes()), layout, task);
  AddTask(std::move(task));
  return copy;
}

Status KernelBuilder::AddKernel(const Node& node, DeviceId device) {
  // First the inputs reach the device, so that the kernel is offered the layouts they have there.
  std::vector<ValueId> inputs = node.inputs;
  KernelRequest request{graph_, node};
  for (ValueId& input : inputs) {
    Layout& layout = request.layouts.emplace_back();
    if (const Tensor* const constant = graph_.constant(input)) {
      layout = CompactLayout(*constant);
    } else if (input.valid()) {
      GR_ASSIGN(input, OnDevice(input, device));
      layout = {LocationOf(input).layout.dims, LocationOf(input).layout.strides};
    }
  }
  GR_ASSIGN(BuiltKernel built, node.custom != nullptr
                                   ? BuildCustomKernel(request)
                                   : devices_[device]->device().BuildKernel(request));
  const KernelPlan& plan = built.plan;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].valid() || graph_.constant(inputs[i]) != nullptr) continue;
    if (i < node.in_place && !(request.layouts[i].SameStrides(plan.inputs[i]) &&
                               request.layouts[i].SameStrides(plan.outputs[i]))) {
      return Unsupported("the kernel cannot update a variable in its memory order");
    }
    GR_ASSIGN(inputs[i], InLayout(inputs[i], plan.inputs[i]));
  }
  GR_ASSIGN(std::vector<BufferId> groups, JoinInputs(node, plan, device, inputs));

  Task task{.info = {node.name, node.OpLabel(), plan.implementation, graph_.type(node.outputs[0])},
            .device = device,
            .kernel = std::move(built.kernel),
            .predecessors = ControlDependencies(node),
            .nanoseconds = plan.nanoseconds,
            .uses_all_threads = plan.uses_all_threads,
            .repeatable = node.in_place == 0 && node.custom == nullptr,
            .accumulators = plan.accumulators,
            .groups = std::move(groups)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto packing = std::ranges::find(plan.packings, i, &Packing::input);
    if (!inputs[i].valid()) {
      task.inputs.emplace_back();
    } else if (packing != plan.packings.end()) {
      task.inputs.push_back({constants_.Packed(inputs[i], device, *task.kernel, *packing)});
    } else if (graph_.constant(inputs[i]) != nullptr) {
      task.inputs.push_back({constants_.Plain(inputs[i], device, plan.inputs[i])});
    } else {
      Read(inputs[i], task);
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value& value = graph_.values[node.outputs[i]];
    const BufferId buffer = i < node.in_place ? Overwrite(node.inputs[i], task)
                                              : NewBuffer(value.name, device, value.type.bytes());
    Write(node.outputs[i], buffer, plan.outputs[i], task);
  }
  JoinOutputs(plan, task);
  task.reuses = UsableReuses(node, plan, task);
  if (!plan.workspace.empty())
    task.workspace = {NewBuffer(node.name + ".workspace", device, plan.workspace)};
  AddTask(std::move(task));
  return {};
}

BufferId KernelBuilder::NewBuffer(std::string name, DeviceId device, Bytes size) {
  return result_.buffers.Add({Buffer::Kind::kTransient, std::move(name), device, size});
}

void KernelBuilder::Read(ValueId value, Task& task) {
  const Location& location = LocationOf(value);
  const auto element = static_cast<std::int64_t>(SizeOf(graph_.type(value).dtype));
  task.inputs.push_back({location.buffer, location.layout.offset * element});
  Append(task.predecessors, location.ready);
  if (result_.buffers[location.buffer].kind == Buffer::Kind::kVariable) {
    readers_[location.buffer].emplace_back(result_.tasks.size());
  }
}

void KernelBuilder::Write(ValueId value, BufferId buffer, const Layout& layout, Task& task) {
  task.outputs.push_back({buffer});
  Place(value) = {buffer, layout, {TaskId(result_.tasks.size())}};
}

BufferId KernelBuilder::Overwrite(ValueId variable, Task& task) {
  const BufferId buffer = LocationOf(variable).buffer;
  Append(task.predecessors, std::exchange(readers_[buffer], {}));
  return buffer;
}

void KernelBuilder::AddTask(Task task) {
  task.SortPredecessors();
  // An update reads its variable too.
  if (!task.predecessors.empty() && task.predecessors.back() == TaskId(result_.tasks.size()))
    task.predecessors.pop_back();
  result_.tasks.Add(std::move(task));
}

Result<BufferId> KernelBuilder::OutputBuffer(ValueId value) {
  const TensorType type = graph_.type(value);
  if (type.bytes().empty()) return BufferId();
  GR_ASSIGN(value, InLayout(value, Layout::Dense(type.dims)));
  if (transfers_ports_) {
    GR_ASSIGN(value, OnDevice(value, kPrimaryDevice));
  }
  GR_ASSIGN(value, transfers_ports_ ? Transferred(value, ports_) : OnDevice(value, ports_));
  const Buffer& buffer = result_.buffers[LocationOf(value).buffer];
  if (buffer.kind != Buffer::Kind::kTransient || buffer.group.valid() ||
      buffer.size != type.bytes()) {
    GR_ASSIGN(value, Copied(value, AllAxes(type.dims.size()), ports_));
  }
  result_.buffers[LocationOf(value).buffer].kind = Buffer::Kind::kOutput;
  return LocationOf(value).buffer;
}

DeviceId DeviceFor(const Devices& devices, const Graph& graph, const Node& node) {
  if (IsCollective(node)) {
    const auto& backend = std::get<std::string>(node.attributes.at("backend"));
    return backend == devices.front()->name().backend ? kPrimaryDevice
                                                      : DeviceId(devices.size() - 1);
  }
  for (const DeviceId id : devices.ids()) {
    if (node.custom != nullptr ? node.custom->backend == devices[id]->name().backend
                               : devices[id]->device().Supports(graph, node)) {
      return id;
    }
    if (node.in_place > 0) break;  // Variables live on the first device.
  }
  return {};
}

Status CheckKernelsExist(const Devices& devices, const Graph& graph) {
  std::map<std::string, std::string> missing;
  for (const Node& node : graph.nodes) {
    if (IsView(node) || DeviceFor(devices, graph, node).valid()) continue;
    if (node.custom != nullptr) {
      missing.try_emplace(Format("{}, which needs {}", node.op, Quoted(node.custom->backend)),
                          node.name);
      continue;
    }
    const TensorType& input = graph.type(node.inputs[0]);
    missing.try_emplace(
        Format("{} on {} of rank {}", node.OpLabel(), NameOf(input.dtype), input.dims.size()),
        node.name);
  }
  if (missing.empty()) return {};
  std::vector<std::string> parts;
  parts.reserve(missing.size());
  for (const auto& [kind, example] : missing)
    parts.push_back(Format("{} (node {})", kind, Quoted(example)));
  return Unsupported("no kernel for: {}", Join(parts));
}

Result<TaskGraph> BuildKernels(const Devices& devices, Graph& graph, Ports ports) {
  return KernelBuilder(devices, graph, ports).Build();
}

}  // namespace greenroom
