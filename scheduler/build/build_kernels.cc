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
  const IdVector<NodeId, bool> fallible =
      residency_.marks_checks || std::ranges::any_of(graph_.nodes, &Node::in_place)
          ? FallibleNodes(graph_)
          : IdVector<NodeId, bool>(graph_.nodes.size());
  for (const NodeId id : graph_.nodes.ids()) {
    const Node& node = graph_.nodes[id];
    if (const Status status = AddNode(node); !status.ok()) return status.In(node.Describe());
    if (fallible[id]) result_.tasks.back().fallible = true;
  }
  for (const Graph::Output& output : graph_.outputs) {
    GR_ASSIGN(const BufferId buffer, OutputBuffer(output.value));
    result_.outputs.push_back(
        {output.name, graph_.type(output.value), buffer, {}, graph_.shape(output.value)});
  }
  result_.ports_on_device = ports_ != host_;
  result_.symbols = graph_.symbols;
  if (graph_.symbols != nullptr)
    result_.recipes = std::make_shared<KernelRecipes>(std::move(recipes_));
  return std::move(result_);
}

Status KernelBuilder::AddNode(const Node& node) {
  if (IsView(node)) return AddView(node);
  if (node.in_place > 1 && residency_.offloaded.contains(node.inputs[1]))
    return AddOffloadedUpdate(node);
  const DeviceId device = DeviceFor(devices_, graph_, node);
  if (IsCollective(node)) return AddCollective(node, device);
  const std::optional<Dims> order =
      node.op == kernel_op::kConcat ? OrderWithoutCopy(node, device) : std::nullopt;
  return order ? AddConcat(node, device, *order) : AddKernel(node, device);
}

void KernelBuilder::AddInputsAndVariables() {
  const auto add = [&](ValueId id, BufferId buffer, const SymbolicLayout& layout,
                       std::vector<TaskGraph::Port>& ports) {
    const Value& value = graph_.values[id];
    Place(id) = {buffer, layout};
    ports.push_back({value.name, value.type, buffer, HintOf(layout), layout.dims});
  };
  for (const ValueId id : graph_.inputs) {
    const BufferId buffer =
        NewBuffer(graph_.values[id].name, ports_, graph_.symbolic_type(id).bytes());
    result_.buffers[buffer].kind = Buffer::Kind::kInput;
    add(id, buffer, SymbolicLayout::Dense(graph_.shape(id)), result_.inputs);
  }
  for (const ValueId id : graph_.values.ids()) {
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::kVariable || !value.data) continue;
    const Layout layout = Layout::DenseInOrder(value.type.dims, value.data->layout().MemoryOrder());
    const DeviceId home = residency_.offloaded.contains(id) ? host_ : kPrimaryDevice;
    const BufferId buffer = result_.buffers.Add(
        StoredBuffer(Buffer::Kind::kVariable, value, *value.data, home, layout));
    add(id, buffer, Symbolic(layout), result_.variables);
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
    location = {constants_.Plain(value, host_, layout), Symbolic(layout)};
  }
  return location;
}

ShortList<TaskId> KernelBuilder::ControlDependencies(const Node& node) {
  ShortList<TaskId> tasks;
  for (const ValueId value : node.after) Append(tasks, LocationOf(value).ready);
  return tasks;
}

Status KernelBuilder::AddView(const Node& node) {
  const Shape dims = graph_.shape(node.outputs[0]);
  ValueId source = node.inputs[0];
  // An input is uploaded once and whole, however many views of it there are.
  if (graph_.values[source].kind == ValueKind::kInput) {
    GR_ASSIGN(source, OnDevice(source, kPrimaryDevice));
  }
  // Such a view is not folded, so its constant belongs where the kernels are.
  if (const Tensor* const data = graph_.constant(source); data != nullptr && graph_.IsOpen(node)) {
    const Layout layout = CompactLayout(*data);
    const BufferId buffer = constants_.Plain(source, kPrimaryDevice, layout);
    source = NewCopyOf(source);
    Place(source) = {buffer, Symbolic(layout)};
  }
  std::optional<SymbolicLayout> layout = ViewLayout(node, LocationOf(source).layout, dims);
  if (!layout) {
    GR_ASSIGN(source, InLayout(source, SymbolicLayout::Dense(graph_.shape(source))));
    layout = ViewLayout(node, LocationOf(source).layout, dims);
  }
  Location view{LocationOf(source).buffer, std::move(layout).value_or(SymbolicLayout()),
                LocationOf(source).ready};
  Append(view.ready, ControlDependencies(node));
  Place(node.outputs[0]) = std::move(view);
  return {};
}

ValueId KernelBuilder::NewCopyOf(ValueId value) {
  return graph_.AddSymbolic(graph_.values[value].name, graph_.symbolic_type(value));
}

Result<ValueId> KernelBuilder::Copied(ValueId value, const Dims& order, DeviceId device) {
  const ValueId copy = NewCopyOf(value);
  const Node node = CopyNode(graph_.values[value].name, value, copy, order);
  GR_TRY(AddKernel(node, device));
  return copy;
}

Result<ValueId> KernelBuilder::InLayout(ValueId value, const SymbolicLayout& layout) {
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
  const SymbolicLayout current = LocationOf(value).layout;
  const auto layout = SymbolicLayout::DenseInOrder(current.dims, current.MemoryOrder());
  GR_ASSIGN(const ValueId source, InLayout(value, layout));
  const ValueId copy = NewCopyOf(value);
  const Value& info = graph_.values[copy];
  const bool download = device == host_;
  Task task{.info = {info.name, download ? "Download" : "Upload", "transfer", info.type},
            .device = kPrimaryDevice,
            .transfer = Transfer{info.type.bytes(), download ? CopyDirection::kDeviceToHost
                                                             : CopyDirection::kHostToDevice}};
  Read(source, task);
  Write(copy, NewBuffer(info.name, device, graph_.symbolic_type(copy).bytes()), layout, task);
  AddTask(std::move(task));
  return copy;
}

Result<KernelRequest> KernelBuilder::RequestFor(const Node& node, DeviceId device,
                                                std::vector<ValueId>& inputs) {
  KernelRequest request{graph_, node, {}, graph_.IsOpen(node)};
  request.layouts.reserve(inputs.size());
  for (ValueId& input : inputs) {
    Layout& layout = request.layouts.emplace_back();
    if (const Tensor* const constant = graph_.constant(input)) {
      layout = CompactLayout(*constant);
    } else if (input.valid()) {
      GR_ASSIGN(input, OnDevice(input, device));
      // A custom kernel is built once, for the shapes that its op was bound to.
      if (node.custom != nullptr && graph_.symbols != nullptr) {
        GR_ASSIGN(input, InLayout(input, SymbolicLayout::Dense(graph_.shape(input))));
      }
      const SymbolicLayout& given = LocationOf(input).layout;
      layout = {given.dims.hint(), given.strides.hint()};
      request.resizable |= !given.strides.is_fixed();
    }
  }
  request.resizable &= node.custom == nullptr;
  return request;
}

SymbolicLayout KernelBuilder::DenseLike(ValueId value, const Layout& layout) const {
  return graph_.is_open(value)
             ? SymbolicLayout::DenseInOrder(graph_.shape(value), layout.MemoryOrder())
             : Symbolic(layout);
}

Status KernelBuilder::AddKernel(const Node& node, DeviceId device) {
  std::vector<ValueId> inputs = node.inputs;
  GR_ASSIGN(const KernelRequest request, RequestFor(node, device, inputs));
  GR_ASSIGN(BuiltKernel built, node.custom != nullptr
                                   ? BuildCustomKernel(request, workers_)
                                   : devices_[device]->device().BuildKernel(request));
  const KernelPlan& plan = built.plan;
  // Groups and the fills of accumulators have fixed sizes.
  if (!plan.contiguous.empty()) graph_.Fix(node);
  for (const size_t i : plan.accumulators) graph_.shape(node.outputs[i]).Fix();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].valid() || graph_.constant(inputs[i]) != nullptr) continue;
    if (i < node.in_place && !(request.layouts[i].SameStrides(plan.inputs[i]) &&
                               request.layouts[i].SameStrides(plan.outputs[i]))) {
      return Unsupported("the kernel cannot update a variable in its memory order");
    }
    if (request.layouts[i].SameStrides(plan.inputs[i])) continue;
    GR_ASSIGN(inputs[i], InLayout(inputs[i], DenseLike(inputs[i], plan.inputs[i])));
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
    const ValueId output = node.outputs[i];
    SymbolicLayout layout = DenseLike(output, plan.outputs[i]);
    const BufferId buffer =
        i < node.in_place
            ? Overwrite(node.inputs[i], task)
            : NewBuffer(graph_.values[output].name, device,
                        ElementCount(layout.dims) * SizeOf(graph_.type(output).dtype));
    Write(output, buffer, std::move(layout), task);
  }
  JoinOutputs(plan, task);
  task.reuses = UsableReuses(node, inputs, plan, task);
  if (!plan.workspace.empty() || request.resizable)
    task.workspace = {NewBuffer(node.name + ".workspace", device, plan.workspace.count())};
  if (request.resizable) {
    task.recipe = RecipeFor(node, inputs, request.layouts, std::move(built.plan), task);
    result_.buffers[task.workspace.buffer].open.workspace = task.recipe;
  }
  AddTask(std::move(task));
  return {};
}

BufferId KernelBuilder::NewBuffer(std::string name, DeviceId device, Dim bytes) {
  return result_.buffers.Add(
      {.name = std::move(name), .device = device, .size = Bytes(bytes.hint()), .open = {bytes}});
}

bool KernelBuilder::Fills(ValueId value, BufferId id) const {
  const Buffer& buffer = result_.buffers[id];
  return buffer.size == graph_.type(value).bytes() &&
         (graph_.symbols == nullptr ||
          KnownEqual(buffer.bytes(), graph_.symbolic_type(value).bytes()));
}

void KernelBuilder::Read(ValueId value, Task& task) {
  const Location& location = LocationOf(value);
  const auto element = static_cast<std::int64_t>(SizeOf(graph_.type(value).dtype));
  const Dim offset = location.layout.offset * element;
  task.inputs.push_back({location.buffer, offset.hint(), offset.expr()});
  Append(task.predecessors, location.ready);
  if (result_.buffers[location.buffer].kind == Buffer::Kind::kVariable) {
    readers_[location.buffer].emplace_back(result_.tasks.size());
  }
}

void KernelBuilder::Write(ValueId value, BufferId buffer, SymbolicLayout layout, Task& task) {
  task.outputs.push_back({buffer});
  Place(value) = {buffer, std::move(layout), {TaskId(result_.tasks.size())}};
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
  GR_ASSIGN(value, InLayout(value, SymbolicLayout::Dense(graph_.shape(value))));
  GR_ASSIGN(value, OnDevice(value, ports_));
  const Buffer& buffer = result_.buffers[LocationOf(value).buffer];
  if (buffer.kind != Buffer::Kind::kTransient || buffer.group.valid() ||
      !Fills(value, LocationOf(value).buffer)) {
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

Result<TaskGraph> BuildKernels(const Devices& devices, WorkerPool& workers, Graph& graph,
                               Residency residency) {
  return KernelBuilder(devices, workers, graph, std::move(residency)).Build();
}

}  // namespace greenroom
