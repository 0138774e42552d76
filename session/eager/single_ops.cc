#include "session/eager/single_ops.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/graph_builder.h"
#include "graph/ir/op_def.h"
#include "scheduler/graph_scheduler.h"
#include "session/eager/op_key.h"
#include "session/state.h"

namespace greenroom {
namespace {

// Cached ops must not crowd out the tensors that the budget is for.
Bytes MostConstants(Bytes budget) { return std::min(Bytes::MiB(64), Bytes(budget.count() / 16)); }

Result<DeviceName> DeviceFor(const SingleOps::Call& call) {
  if (!call.options.device.empty()) return DeviceName::Parse(call.options.device);
  for (const OpTensor& input : call.inputs) {
    const OpValue* const value = OpValue::Of(input);
    if (value != nullptr && !value->on_host()) return value->device();
  }
  return DeviceName{kCpuBackend};
}

// The values of the inputs from `first` on, dense and on the host.
Result<std::vector<Tensor>> ReadValues(const std::vector<OpTensor>& inputs, size_t first) {
  std::vector<Tensor> values;
  for (size_t i = first; i < inputs.size(); ++i) {
    Tensor& value = values.emplace_back();
    if (!inputs[i].given()) continue;
    const Result<Tensor> read = inputs[i].Read();
    if (!read.ok()) return read.status().In(Format("reading input {}, which decides shapes", i));
    GR_ASSIGN(value, read->Dense());
  }
  return values;
}

Result<Model> OneNodeModel(const SingleOps::Call& call, const CustomOp* custom,
                           std::span<const Tensor> values, std::vector<size_t>& operands) {
  GraphBuilder builder;
  std::vector<GraphBuilder::Ref> inputs(call.inputs.size());
  const size_t first_value = inputs.size() - values.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const OpTensor& input = call.inputs[i];
    if (!input.given()) continue;
    if (i < first_value) operands.push_back(i);
    inputs[i] = i < first_value ? builder.Input(Format("input {}", i), input.dtype(), input.dims())
                                : builder.Constant(values[i - first_value]);
  }
  const std::string op(call.op);
  const size_t count = call.options.outputs;
  const auto outputs = custom != nullptr
                           ? builder.Custom(*custom, inputs, count, call.attributes, op)
                           : builder.OpWithOutputs(op, inputs, count, call.attributes, op);
  for (size_t i = 0; i < outputs.size(); ++i) builder.Output(Format("output {}", i), outputs[i]);
  return builder.Build();
}

// Fails once a device of the op's is being released.
bool Enter(const BuiltOp& op) {
  const Devices& devices = op.program->devices;
  const auto closed = std::ranges::find_if(devices, [](auto& on) { return !on->Enter().ok(); });
  if (closed == devices.end()) return true;
  std::for_each(devices.begin(), closed, [](auto& on) { on->Leave(); });
  return false;
}

bool WasReleased(const std::shared_ptr<DeviceLease>& lease) {
  if (!lease->Enter().ok()) return true;
  lease->Leave();
  return false;
}

bool IsQuick(const BuiltOp& op) {
  double nanoseconds = 0;
  for (const Segment& segment : op.program->segments) {
    if (segment.transfer) return false;
    if (op.devices[op.program->streams[segment.stream]]->stream().synchronous())
      nanoseconds += segment.nanoseconds;
  }
  return nanoseconds < kWakeNanoseconds;
}

}  // namespace

SingleOps::SingleOps(ActorRuntime& runtime, DeviceRegistry& registry, const Logger& logger,
                     const EngineOptions& options)
    : runtime_(runtime),
      registry_(registry),
      logger_(logger),
      queue_(std::make_shared<OpQueue>(runtime.workers(), options.op_queue_depth)),
      cache_(options.op_cache_size, MostConstants(options.memory_budget)) {
  for (const CustomOp& op : options.custom_ops) custom_ops_.emplace(op.name, op);
}

const CustomOp* SingleOps::FindCustom(std::string_view name) const {
  const auto found = custom_ops_.find(name);
  return found == custom_ops_.end() ? nullptr : &found->second;
}

SingleOps::~SingleOps() {
  const Status unread = queue_->DrainWithLock();
  if (!unread.ok()) logger_.Warning(unread.message());
}

Result<std::vector<TensorType>> SingleOps::Build(const Call& call) {
  GR_ASSIGN(const std::shared_ptr<const BuiltOp> op, Find(call, /*cached=*/true));
  std::vector<TensorType> types;
  for (const auto& result : op->results) types.push_back(result->type);
  return types;
}

Result<std::vector<OpTensor>> SingleOps::Run(Call call) {
  OpJob job;
  // An op whose device has been released meanwhile is built again, which opens the device anew.
  for (bool cached = true;; cached = false) {
    GR_ASSIGN(job.op, Find(call, cached));
    for (const size_t i : job.op->operands) {
      if (const Status fit = Conform(call.inputs[i], *job.op); !fit.ok())
        return fit.In(Format("input {} of {}", i, job.op->name));
    }
    job.outputs.clear();
    job.outputs.reserve(job.op->results.size());
    for (const auto& kind : job.op->results) job.outputs.push_back(OpValue::NewResult(kind));
    std::vector<OpTensor> outputs = job.outputs;
    if (!Enter(*job.op)) continue;

    const bool here = job.op->quick || call.options.wait;
    job.inputs = std::move(call.inputs);
    queue_->Submit(job, here);
    if (!call.options.wait) return outputs;
    GR_TRY(queue_->Drain());
    GR_TRY(OpValue::Of(outputs.front())->status);
    return outputs;
  }
}

// Replaces what the queue could not use with a dense tensor on the host.
Status SingleOps::Conform(OpTensor& input, const BuiltOp& op) const {
  const OpValue& value = *OpValue::Of(input);
  if (!value.lent) {
    const std::weak_ptr<OpQueue>& queue = value.kind->queue;
    if (!queue.owner_before(queue_) && !queue_.owner_before(queue)) return {};
    GR_ASSIGN(input, input.Read());  // Another engine's.
    return {};
  }
  GR_TRY(value.status);
  if (value.data == nullptr) GR_TRY(CheckStorage(value.lent->tensor));
  if (value.on_host()) {
    if (value.lent->dense) return {};
    GR_ASSIGN(input, value.lent->tensor.Clone());
    return {};
  }
  const DeviceName& device = op.results.front()->device;
  if (value.lent->dense && value.device() == device) return {};
  return InvalidArgument("it is on {}, so it must be dense, and the op, which is on {}, there too",
                         value.device().ToString(), device.ToString());
}

Result<std::shared_ptr<const BuiltOp>> SingleOps::Find(const Call& call, bool cached) {
  if (call.options.outputs < 1 || call.options.outputs > OpOptions::kMostOutputs) {
    return InvalidArgument("outputs is {}, and must be from 1 to {}", call.options.outputs,
                           OpOptions::kMostOutputs);
  }
  GR_ASSIGN(const DeviceName device, DeviceFor(call));
  for (const auto& [name, attribute] : call.attributes) {
    if (const Tensor* const tensor = std::get_if<Tensor>(&attribute))
      GR_TRY(CheckStorage(*tensor).In("attribute " + Quoted(name)));
  }
  OpKey key(call.op, device, call.inputs, call.attributes, call.options.outputs);
  std::shared_ptr<const BuiltOp> op = cached ? cache_.Find(key.bytes()) : nullptr;
  if (op != nullptr) return op;

  // Only now is the definition needed: an op with values in its key never has that shorter key.
  const CustomOp* const custom = FindCustom(call.op);
  const std::shared_ptr<const OpDef> def =
      custom != nullptr ? DefineCustomOp(*custom) : FindOp(call.op);
  GR_ASSIGN(const std::vector<Tensor> values,
            ReadValues(call.inputs, def != nullptr ? def->first_static_input : OpDef::kMany));
  for (const Tensor& value : values) key.AddValues(value);
  if (cached && !values.empty()) op = cache_.Find(key.bytes());
  if (op != nullptr) return op;
  GR_ASSIGN(op, Compile(call, device, values));
  cache_.Add(key.bytes(), op);
  return op;
}

Result<std::shared_ptr<const BuiltOp>> SingleOps::Compile(const Call& call,
                                                          const DeviceName& device,
                                                          std::span<const Tensor> values) {
  auto op = std::make_shared<BuiltOp>(registry_);
  op->name = call.op;
  GR_ASSIGN(const Model model, OneNodeModel(call, FindCustom(call.op), values, op->operands));
  GR_ASSIGN(const Devices devices, Lease(registry_, op->graph, device));
  for (const auto& lease : devices) {
    GR_ASSIGN(op->devices.emplace_back(), DeviceOf(lease));
  }
  const CompileOptions options;
  GraphScheduler scheduler(runtime_, devices, std::make_shared<WeightStore>(devices.front()),
                           options);
  Result<std::unique_ptr<Program>> program = scheduler.CompileWithoutActors(model);
  // Another thread's release is no fault of this op's, which then opens the device anew.
  if (!program.ok() && std::ranges::any_of(devices, WasReleased))
    return Compile(call, device, values);
  GR_ASSIGN(op->program, std::move(program));
  WarnOfFallbacks(logger_, device, scheduler.TakeReport().host_fallbacks);

  for (const Program::Port& output : op->program->outputs) {
    op->results.emplace_back(
        new ResultKind{output.type, device, devices.front()->allocator(),
                       devices.size() > 1 ? op->devices.front() : nullptr, queue_},
        DeleteUnlessForked());
  }
  for (const Slot& slot : op->program->slots) {
    if (slot.kind == Slot::Kind::kFixed) op->constants += slot.size;
  }
  op->quick = IsQuick(*op);
  return op;
}

Result<std::shared_ptr<OpDevice>> SingleOps::DeviceOf(const std::shared_ptr<DeviceLease>& lease) {
  Device& device = lease->device();
  const std::scoped_lock lock(devices_mutex_);
  std::shared_ptr<OpDevice> known = devices_[lease->name()].lock();
  if (known == nullptr || &known->device() != &device) {
    GR_ASSIGN(std::unique_ptr<Stream> stream, device.CreateStream());
    known = std::make_shared<OpDevice>(std::shared_ptr<Device>(lease, &device), std::move(stream));
    devices_[lease->name()] = known;
  }
  return known;
}

OpStats SingleOps::stats() const {
  OpStats stats = cache_.stats();
  stats.queued = queue_->size();
  return stats;
}

}  // namespace greenroom
