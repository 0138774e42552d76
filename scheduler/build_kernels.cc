#include "scheduler/build_kernels.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "device/custom_kernel.h"
#include "graph/custom_op.h"
#include "graph/kernel_ops.h"
#include "scheduler/stored_buffers.h"

namespace greenroom {
namespace {

// Where a value's elements are, and which tasks must be over before they are read.
struct Location {
  BufferId buffer;
  Layout layout;
  std::vector<TaskId> ready;
};

void Append(std::vector<TaskId>& to, const std::vector<TaskId>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

class KernelBuilder {
 public:
  KernelBuilder(const Devices& devices, Graph& graph, bool ports_on_host)
      : devices_(devices),
        host_(devices.size() - 1),
        ports_(ports_on_host ? host_ : kPrimaryDevice),
        graph_(graph),
        constants_(graph, result_) {}

  Result<TaskGraph> Build() {
    AddInputsAndVariables();
    for (const Node& node : graph_.nodes) {
      if (const Status status = AddNode(node); !status.ok()) return status.In(node.Describe());
    }
    for (const Graph::Output& output : graph_.outputs) {
      GR_ASSIGN(const BufferId buffer, OutputBuffer(output.value));
      result_.outputs.push_back({output.name, graph_.type(output.value), buffer});
    }
    return std::move(result_);
  }

 private:
  Status AddNode(const Node& node) {
    if (IsView(node)) return AddView(node);
    const DeviceId device = DeviceFor(devices_, graph_, node);
    const std::optional<Dims> order =
        node.op == kernel_op::kConcat ? OrderWithoutCopy(node, device) : std::nullopt;
    return order ? AddConcat(node, device, *order) : AddKernel(node, device);
  }

  void AddInputsAndVariables() {
    const auto add = [&](ValueId id, Buffer buffer, const Layout& layout,
                         std::vector<TaskGraph::Port>& ports) {
      const Value& value = graph_.values[id];
      locations_[id] = {result_.buffers.Add(std::move(buffer)), layout};
      ports.push_back({value.name, value.type, locations_[id].buffer, layout});
    };
    for (const ValueId id : graph_.inputs) {
      add(id, {Buffer::Kind::kInput, graph_.values[id].name, ports_, graph_.type(id).bytes()},
          Layout::Dense(graph_.type(id).dims), result_.inputs);
    }
    for (const ValueId id : graph_.values.ids()) {
      const Value& value = graph_.values[id];
      if (value.kind != ValueKind::kVariable || !value.data) continue;
      const Layout layout =
          Layout::DenseInOrder(value.type.dims, value.data->layout().MemoryOrder());
      add(id, StoredBuffer(Buffer::Kind::kVariable, value, *value.data, kPrimaryDevice, layout),
          layout, result_.variables);
    }
  }

  // A constant is placed on the host when something other than a kernel needs its location.
  const Location& LocationOf(ValueId value) {
    const auto [entry, missing] = locations_.try_emplace(value);
    if (missing) {
      const Layout layout = CompactLayout(*graph_.constant(value));
      entry->second = {constants_.Plain(value, host_, layout), layout};
    }
    return entry->second;
  }

  DeviceId DeviceOf(ValueId value) { return result_.buffers[LocationOf(value).buffer].device; }

  std::vector<TaskId> ControlDependencies(const Node& node) {
    std::vector<TaskId> tasks;
    for (const ValueId value : node.after) Append(tasks, LocationOf(value).ready);
    return tasks;
  }

  Status AddView(const Node& node) {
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
    locations_[node.outputs[0]] = std::move(view);
    return {};
  }

  ValueId NewCopyOf(ValueId value) {
    return graph_.AddComputed(graph_.values[value].name, graph_.type(value));
  }

  Result<ValueId> Copied(ValueId value, const Dims& order, DeviceId device) {
    const ValueId copy = NewCopyOf(value);
    const Node node = CopyNode(graph_.values[value].name, value, copy, order);
    GR_TRY(AddKernel(node, device));
    return copy;
  }

  // `value` or a copy of it, on the same device.
  Result<ValueId> InLayout(ValueId value, const Layout& layout) {
    if (LocationOf(value).layout.SameStrides(layout)) return value;
    for (const ValueId copy : copies_[value]) {
      if (DeviceOf(copy) == DeviceOf(value) && LocationOf(copy).layout.SameStrides(layout))
        return copy;
    }
    GR_ASSIGN(const ValueId copy, Copied(value, layout.MemoryOrder(), DeviceOf(value)));
    copies_[value].push_back(copy);
    return copy;
  }

  // `value` or a copy of it. One of the two devices is the host.
  Result<ValueId> OnDevice(ValueId value, DeviceId device) {
    if (DeviceOf(value) == device) return value;
    for (const ValueId copy : copies_[value]) {
      if (DeviceOf(copy) == device) return copy;
    }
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
    copies_[value].push_back(copy);
    return copy;
  }

  Bytes Alignment(DeviceId device) const { return devices_[device]->device().info().alignment; }

  // Whether `value` is all of a buffer that could become a part of a group.
  bool CanJoin(ValueId value, DeviceId device, const Layout& layout) {
    constexpr int kDeepestNesting = 8;
    if (graph_.constant(value) != nullptr) return false;
    const Location& location = LocationOf(value);
    const Buffer& buffer = result_.buffers[location.buffer];
    return buffer.kind == Buffer::Kind::kTransient && buffer.device == device &&
           !buffer.group.valid() && buffer.height < kDeepestNesting &&
           buffer.size == graph_.type(value).bytes() && location.layout.offset == 0 &&
           location.layout.SameStrides(layout);
  }

  // Makes a group of `values`, each in its one of `layouts`, and puts copies in the place of those
  // that cannot join.
  Result<BufferId> Join(const std::string& name, std::vector<ValueId>& values,
                        const std::vector<Layout>& layouts, DeviceId device, Bytes guard) {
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

  // A memory order in which a Concat's parts are aligned stretches of its output, if at least half
  // of its bytes can be computed there. Otherwise one kernel for all parts does better.
  std::optional<Dims> OrderWithoutCopy(const Node& node, DeviceId device) {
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

  Status AddConcat(const Node& node, DeviceId device, const Dims& order) {
    std::vector<ValueId> parts = node.inputs;
    std::vector<Layout> layouts;
    layouts.reserve(parts.size());
    for (const ValueId part : parts)
      layouts.push_back(Layout::DenseInOrder(graph_.type(part).dims, order));
    const ValueId output = node.outputs[0];
    GR_ASSIGN(const BufferId group,
              Join(std::string(graph_.values[output].name), parts, layouts, device, {}));
    Location whole{group, Layout::DenseInOrder(graph_.type(output).dims, order),
                   ControlDependencies(node)};
    for (const ValueId part : parts) Append(whole.ready, LocationOf(part).ready);
    locations_[output] = std::move(whole);
    return {};
  }

  // Gives the groups. A kernel that asks for some of its inputs to be contiguous packs none of
  // them.
  Result<std::vector<BufferId>> JoinInputs(const Node& node, const KernelPlan& plan,
                                           DeviceId device, std::vector<ValueId>& inputs) {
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

  void JoinOutputs(const KernelPlan& plan, Task& task) {
    for (const auto& [of_outputs, operands, guard] : plan.contiguous) {
      if (!of_outputs || operands.empty()) continue;
      std::vector<BufferId> parts;
      parts.reserve(operands.size());
      for (const size_t i : operands) parts.push_back(task.outputs[i].buffer);
      task.groups.push_back(
          result_.Group(task.info.name + ".outputs", parts, Alignment(task.device), guard));
    }
  }

  // The kernel's reuses in which the output has exactly the input's elements, and nothing else that
  // the kernel reads lies there.
  std::vector<Reuse> UsableReuses(const Node& node, const KernelPlan& plan,
                                  const Task& task) const {
    const auto exact = [&](const Reuse& reuse) {
      const Operand& in = task.inputs[reuse.input];
      const TensorType& out = graph_.type(node.outputs[reuse.output]);
      return in.buffer.valid() && in.offset == 0 &&
             result_.buffers[in.buffer].size == out.bytes() &&
             SizeOf(graph_.type(node.inputs[reuse.input]).dtype) == SizeOf(out.dtype) &&
             plan.inputs[reuse.input].SameStrides(plan.outputs[reuse.output]);
    };
    std::vector<Reuse> usable;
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

  Status AddKernel(const Node& node, DeviceId device) {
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

    Task task{
        .info = {node.name, node.OpLabel(), plan.implementation, graph_.type(node.outputs[0])},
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

  BufferId NewBuffer(std::string name, DeviceId device, Bytes size) {
    return result_.buffers.Add({Buffer::Kind::kTransient, std::move(name), device, size});
  }

  // These three prepare `task`, which must be the next one to be added.
  void Read(ValueId value, Task& task) {
    const Location& location = LocationOf(value);
    const auto element = static_cast<std::int64_t>(SizeOf(graph_.type(value).dtype));
    task.inputs.push_back({location.buffer, location.layout.offset * element});
    Append(task.predecessors, location.ready);
    if (result_.buffers[location.buffer].kind == Buffer::Kind::kVariable) {
      readers_[location.buffer].emplace_back(result_.tasks.size());
    }
  }

  void Write(ValueId value, BufferId buffer, const Layout& layout, Task& task) {
    task.outputs.push_back({buffer});
    locations_[value] = {buffer, layout, {TaskId(result_.tasks.size())}};
  }

  BufferId Overwrite(ValueId variable, Task& task) {
    const BufferId buffer = LocationOf(variable).buffer;
    Append(task.predecessors, std::exchange(readers_[buffer], {}));
    return buffer;
  }

  void AddTask(Task task) {
    std::erase(task.predecessors, TaskId(result_.tasks.size()));
    task.SortPredecessors();
    result_.tasks.Add(std::move(task));
  }

  // A buffer at the ports that holds the value alone and row-major. Usually its kernel writes
  // there.
  Result<BufferId> OutputBuffer(ValueId value) {
    const TensorType type = graph_.type(value);
    if (type.bytes().empty()) return BufferId();
    GR_ASSIGN(value, InLayout(value, Layout::Dense(type.dims)));
    GR_ASSIGN(value, OnDevice(value, ports_));
    const Buffer& buffer = result_.buffers[LocationOf(value).buffer];
    if (buffer.kind != Buffer::Kind::kTransient || buffer.group.valid() ||
        buffer.size != type.bytes()) {
      GR_ASSIGN(value, Copied(value, AllAxes(type.dims.size()), ports_));
    }
    result_.buffers[LocationOf(value).buffer].kind = Buffer::Kind::kOutput;
    return LocationOf(value).buffer;
  }

  const Devices& devices_;
  const DeviceId host_;
  const DeviceId ports_;  // Where the inputs and outputs are.
  Graph& graph_;
  TaskGraph result_;
  ConstantBuffers constants_;
  std::unordered_map<ValueId, Location> locations_;
  std::unordered_map<ValueId, std::vector<ValueId>> copies_;
  std::unordered_map<BufferId, std::vector<TaskId>>
      readers_;  // Of a variable, since its last update.
};

}  // namespace

DeviceId DeviceFor(const Devices& devices, const Graph& graph, const Node& node) {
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

Result<TaskGraph> BuildKernels(const Devices& devices, Graph& graph, bool ports_on_host) {
  return KernelBuilder(devices, graph, ports_on_host).Build();
}

}  // namespace greenroom
