#include "scheduler/link/share_weights.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "base/scratch/pages.h"
#include "base/scratch/weight_pages.h"
#include "scheduler/build/stored_buffers.h"

namespace greenroom {
namespace {

// Sharing one constant keeps its graph's whole block alive, which a small one is not worth.
constexpr Bytes kSmallestShared = Bytes::KiB(4);

auto KeyOf(const Devices& devices, const Buffer& buffer) {
  return std::tuple<const Allocator*, std::string, Bytes>(
      devices[buffer.streamed ? kPrimaryDevice : buffer.device]->allocator().get(), buffer.name,
      buffer.size);
}

bool AdoptSameSource(const WeightStore& weights, const Devices& devices, Buffer& buffer) {
  const std::shared_ptr<void> source = buffer.source.lock();
  if (source == nullptr || !buffer.immutable) return false;
  const auto [begin, end] = weights.constants.equal_range(KeyOf(devices, buffer));
  for (auto entry = begin; entry != end && buffer.resident == nullptr; ++entry) {
    const SharedConstant& known = entry->second;
    if (!known.immutable || known.source.lock() != source || known.form != buffer.form) continue;
    buffer.resident = known.memory.lock();
    buffer.streamed = buffer.resident != nullptr && known.streamed;
  }
  return buffer.resident != nullptr;
}

// Names repeat among unrelated constants, and folding or packing may depend on shapes, so otherwise
// only the bytes can tell.
Status AdoptEqual(WeightStore& weights, const Devices& devices, Buffer& buffer) {
  const size_t size = buffer.size.count();
  const TensorType raw{DType::kUint8, Dims(1, static_cast<std::int64_t>(size))};
  std::optional<Tensor> ours;
  const auto [begin, end] = weights.constants.equal_range(KeyOf(devices, buffer));
  for (auto entry = begin; entry != end; ++entry) {
    const std::shared_ptr<DeviceLease>& home = entry->second.home;
    const std::shared_ptr<std::byte> memory = entry->second.memory.lock();
    if (memory == nullptr) continue;
    if (!ours) {
      GR_ASSIGN(ours, Tensor::Allocate(raw));
      std::memset(ours->data(), 0, size);
      GR_TRY(buffer.fill(ours->data()));
    }
    Tensor theirs(raw.dtype, Layout::Dense(raw.dims), memory);
    if (!home->device().info().host_accessible) {
      GR_ASSIGN(theirs, Tensor::Allocate(raw));
      GR_TRY(CopyAndWait(*home, theirs.data(), memory.get(), buffer.size,
                         CopyDirection::kDeviceToHost));
    }
    if (std::memcmp(ours->data(), theirs.data(), size) != 0) continue;
    buffer.resident = memory;
    buffer.streamed = entry->second.streamed;
    break;
  }
  return {};
}

// An accelerator's memory is apart from the host's.
bool AdoptMapping(const Devices& devices, Buffer& buffer) {
  const DeviceLease& host = *devices.front();
  if (buffer.kind != Buffer::Kind::kConstant || devices.size() > 1) return false;
  std::shared_ptr<std::byte> mapped = MappedContents(buffer, host.device().info().alignment);
  if (mapped == nullptr) return false;
  KeepInSmallPages(mapped);
  buffer.resident = std::move(mapped);
  buffer.fill = nullptr;
  return true;
}

}  // namespace

Status AdoptVariableLayouts(WeightStore& weights, Graph& graph) {
  for (Value& value : graph.values) {
    if (value.kind != ValueKind::kVariable || !value.data) continue;
    const auto known = weights.variables.Find(value.name);
    if (!known) continue;
    if (known->type != value.type) {
      return InvalidArgument("variable {} is {}, and the session has it as {}", Quoted(value.name),
                             value.type.ToString(), known->type.ToString());
    }
    value.data = Tensor(value.type.dtype, known->layout, nullptr);  // Nothing will read it.
  }
  return {};
}

Result<Bytes> AdoptStoredBuffers(WeightStore& weights, const Devices& devices,
                                 const MemoryPolicy& policy, TaskGraph& graph) {
  Bytes shared;
  for (Buffer& buffer : graph.buffers) {
    if (policy.reads_weights_in_place() && AdoptMapping(devices, buffer)) continue;
    if (buffer.kind == Buffer::Kind::kVariable) {
      const auto known = weights.variables.Find(buffer.name);
      if (known && known->memory == nullptr)
        return Unavailable("the device of variable {} was released", Quoted(buffer.name));
      if (known) buffer.resident = known->memory;
      buffer.streamed = known && known->streamed;
      buffer.borrowed = known && known->borrowed;
    } else if (buffer.kind == Buffer::Kind::kConstant && buffer.size >= kSmallestShared &&
               !AdoptSameSource(weights, devices, buffer)) {
      GR_TRY(AdoptEqual(weights, devices, buffer));
    }
    if (buffer.resident == nullptr) continue;
    buffer.fill = nullptr;
    shared += buffer.size;
  }
  return shared;
}

Status FindVariableHomes(const std::set<std::string>& names, TaskGraph& graph) {
  for (const TaskGraph::Port& port : graph.variables) {
    Buffer& buffer = graph.buffers[port.buffer];
    const Tensor* const data = names.contains(port.name) ? VerbatimSource(buffer) : nullptr;
    if (data != nullptr && IsMappedFromFile(data->data(), buffer.size)) {
      buffer.resident = {data->storage(), data->data<std::byte>()};
      buffer.streamed = buffer.borrowed = true;
      buffer.fill = nullptr;
    }
  }
  for (const Task& task : graph.tasks) {
    for (const Operand& output : task.outputs) {
      if (const Buffer& written = graph.buffers[output.buffer]; written.borrowed)
        return InvalidArgument("variable {} is borrowed, and cannot be updated",
                               Quoted(written.name));
    }
  }
  return {};
}

Status PublishStoredBuffers(const TaskGraph& graph, const Devices& devices, WeightStore& weights) {
  const size_t known = weights.constants.size();
  for (const Buffer& buffer : graph.buffers) {
    if (buffer.kind != Buffer::Kind::kConstant || buffer.size < kSmallestShared ||
        buffer.resident == nullptr || IsMappedWeight(buffer.resident))
      continue;
    const auto key = KeyOf(devices, buffer);
    const auto [begin, end] = weights.constants.equal_range(key);
    if (std::none_of(begin, end, [&](const auto& entry) {
          return entry.second.memory.lock() == buffer.resident;
        }))
      weights.constants.emplace(
          key, SharedConstant{buffer.resident, devices[buffer.device], buffer.streamed,
                              buffer.source, buffer.form, buffer.immutable, buffer.packed});
  }
  if (weights.constants.size() > known)
    std::erase_if(weights.constants,
                  [](const auto& entry) { return entry.second.memory.expired(); });
  // Inside the lease, so that a release of the device either finds them or refuses the graph.
  GR_TRY(devices.front()->Enter());
  const Status added = CatchExceptions([&] {
    for (const auto& [name, type, buffer, layout, dims] : graph.variables) {
      const Buffer& stored = graph.buffers[buffer];
      weights.variables.Add(name, {type, layout, stored.resident, devices[stored.device],
                                   stored.streamed, stored.borrowed});
    }
    return Status();
  });
  devices.front()->Leave();
  return added;
}

}  // namespace greenroom
