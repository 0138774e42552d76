// A compiled graph: what the scheduler makes and the actors run. It never changes, so any number of
// runs can share it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/id.h"
#include "base/short_list.h"
#include "device/device_lease.h"
#include "device/kernel.h"
#include "graph/tensor/tensor_type.h"
#include "program/kernel_recipe.h"

namespace greenroom {

class Communicator;
struct ResizePlan;
using SlotId = Id<struct SlotTag>;
using StreamId = Id<struct StreamTag>;
using SegmentId = Id<struct SegmentTag>;

// A stretch of memory whose address is the same throughout a step.
struct Slot {
  enum class Kind : std::uint8_t {
    kFixed,    // Constants or variables, at `base`; or nothing, if that is null.
    kInput,    // The caller's.
    kScratch,  // From the pool, until its last user frees it: the planned arena, or one tensor.
    kOutput,   // From the pool, and then the caller's.
  };

  Kind kind = Kind::kFixed;
  std::string name;
  DeviceId device;
  Bytes size;  // As planned. A run has its own, in Sizes.
  std::byte* base = nullptr;
  std::uint32_t users = 0;  // The segments that free a scratch slot.
  bool donated = false;     // An input that the step may overwrite.
  bool arena = false;
  bool whole_pages = false;
};

struct Address {
  SlotId slot{0};  // Slot 0 is null.
  std::int64_t offset = 0;
};

struct Transfer {
  Bytes size;  // As planned.
  CopyDirection direction;
  bool swaps = false;
};

// Work shorter than this is over before another thread could have woken.
inline constexpr double kWakeNanoseconds = 10'000;

// What the launch loop reads of a kernel. Its addresses are its inputs', then its outputs', then
// its workspace's.
struct Launch {
  const Kernel* kernel = nullptr;  // Null for a transfer.
  std::uint32_t first_address = 0;
  std::uint32_t inputs = 0;
  std::uint32_t outputs = 0;
};

// What errors and reports say of it.
struct LaunchInfo {
  std::string name;
  std::string op;
  std::string implementation;
  TensorType output;
  ShortList<size_t> predecessors;  // Launches.
  bool repeats = false;            // It computes again what was dropped to save memory.

  std::string Describe() const;  // node "layer1.conv" (Conv+Relu)
};

// A run of launches on one stream, and one actor's work. A transfer is a segment of its own, and
// so is a collective.
struct Segment {
  struct Claim {
    DeviceId device;
    std::vector<SlotId> slots;
  };

  StreamId stream;
  size_t begin = 0;
  size_t end = 0;
  std::optional<Transfer> transfer;
  bool collective = false;
  // Its successors start only when the device has done its work, and so has reported any failure.
  bool awaited_to_completion = false;
  bool checks = false;  // Its operands' values may fail it.
  double nanoseconds = 0;
  size_t first_update = 0;  // The first launch that writes a variable, or `end`.
  std::vector<SegmentId> predecessors;
  std::vector<SegmentId> successors;

  // It makes its requests one after the other, for the slots that the step lacks, and afterwards
  // sends a free request for each release. A device that gets a request also gets a release.
  std::vector<Claim> requests;
  std::vector<Claim> releases;
};

// All of a program that depends on the sizes of its inputs.
struct Sizes {
  std::vector<Launch> launches;
  std::vector<Address> addresses;
  IdVector<SlotId, Bytes> slots;
  IdVector<SegmentId, Bytes> transfers;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  Bytes step_footprint;  // What a step takes from the first device's pool.
  Dims symbols;          // Their values decide all the rest.

  std::span<const Address> AddressesOf(size_t launch) const {
    const Launch& found = launches[launch];
    return {&addresses[found.first_address], found.inputs + found.outputs + 1};
  }
};

struct Program {
  struct Port {
    std::string name;
    TensorType type;  // As planned.
    // The start of a slot for inputs and outputs, which is an input's for an output that overwrites
    // it; null for an empty output.
    Address address;
  };

  // The first is the one that was asked for. If that is an accelerator, the host follows. Then come
  // other types of memory, which run no kernels.
  Devices devices;
  IdVector<DeviceId, Bytes> alignments;
  bool accelerated = false;
  bool records = false;  // Whether segments are captured and replayed where a stream can do that.
  // If valid: where the first device's idle tensors go when it is full, and whose streams copy
  // them.
  DeviceId spill_memory;
  DeviceId spill_copier;
  IdVector<StreamId, DeviceId> streams;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;

  IdVector<SlotId, Slot> slots;
  std::vector<LaunchInfo> launch_infos;
  IdVector<SegmentId, Segment> segments;  // At least one, in an order that could run.
  Sizes planned;
  std::shared_ptr<const ResizePlan> resizing;  // Null if all sizes are fixed.

  // On an accelerator: whether the inputs and outputs are in its memory, and if they are not,
  // whether transfers alone touch them.
  bool ports_on_device = false;
  bool inputs_only_uploaded = false;
  bool outputs_only_downloaded = false;

  // Null unless it has collectives. The ranks compare the digest of their graphs.
  std::shared_ptr<Communicator> communicator;
  std::uint64_t graph_digest = 0;

  // Whether its runs must not overlap.
  bool takes_turns() const { return !variables.empty() || communicator != nullptr; }
  size_t actor_count() const;
  // For errors that concern a segment as a whole.
  std::string Describe(const Segment& segment) const;
};

}  // namespace greenroom
