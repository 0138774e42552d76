#include "tests/emulated_cuda/machine.h"

#include <atomic>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "tests/emulated_cuda/footprint.h"

namespace greenroom::cuda::emulated {
namespace {

using Lock = std::unique_lock<std::mutex>;

constexpr std::size_t kMostViolations = 100;
constexpr int kMostDevices = 32;  // A bit each in a mapping.

std::atomic<Machine*> live_machine = nullptr;
std::atomic<std::uint64_t> machines_made = 0;
thread_local bool in_host_function = false;

std::uint64_t Mix(std::uint64_t a, std::uint64_t b) {
  std::uint64_t bits = a * 0x9e3779b97f4a7c15 + b;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

// Even the shortest sleep outlasts a small kernel, so most operations get none. The seed also makes
// some streams slower than others throughout.
std::chrono::microseconds Pause(std::uint64_t seed, std::size_t stream, Tick tick) {
  if (seed == 0) return {};
  const std::uint64_t pace = Mix(seed, stream);
  const std::uint64_t draw = Mix(pace, tick);
  return std::chrono::microseconds(draw % (4U << pace % 4) == 0 ? 1 + (draw >> 32) % 64 : 0);
}

CUresult ErrorOf(DeviceFault::Kind kind) {
  if (kind == DeviceFault::Kind::kIllegalAddress) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (kind == DeviceFault::Kind::kMisalignedAddress) return CUDA_ERROR_MISALIGNED_ADDRESS;
  return CUDA_ERROR_ILLEGAL_INSTRUCTION;
}

bool IsLost(const Machine& machine, const StreamState& stream) {
  return machine.devices[stream.device].error != CUDA_SUCCESS;
}

bool CanProceed(const Machine& machine, const StreamState& stream) {
  if (machine.stopping) return true;
  if (stream.queue.empty()) return stream.destroyed;
  return IsLost(machine, stream) ||
         (!machine.held && machine.finished.Covers(stream.queue.front().after));
}

void Lose(Machine& machine, const StreamState& stream, CUresult error) {
  if (!IsLost(machine, stream)) machine.devices[stream.device].error = error;
}

std::shared_ptr<Mapping> Resolve(Machine& machine, int device, const Work& work, Address address,
                                 bool write) {
  const Lock lock(machine.mutex);
  std::shared_ptr<Mapping> mapping = machine.memory.Find(address);
  if (mapping == nullptr) return nullptr;
  const std::uint32_t allowed = write ? mapping->writers : mapping->readers;
  // Copy engines reach other devices, and pinned memory that is not mapped.
  const bool reachable = work.kind == Work::Kind::kCopy
                             ? allowed != 0 || mapping->kind == Mapping::Kind::kPinned
                             : (allowed >> device & 1) != 0;
  return reachable ? mapping : nullptr;
}

// Called without the machine's mutex.
void ExecuteOnDevice(Machine& machine, const StreamState& stream, const Work& work,
                     const Clock& clock) {
  const Lock turn(machine.executing);
  Footprint footprint([&](Address address, bool write) {
    return Resolve(machine, stream.device, work, address, write);
  });
  try {
    work.body();
  } catch (const DeviceFault& fault) {
    const Lock lock(machine.mutex);
    machine.Report(Format("{}: {}", work.name, fault.what));
    Lose(machine, stream, ErrorOf(fault.kind));
    return;
  }
  std::string conflict = footprint.Commit(stream.id, clock, work.name);
  const Lock lock(machine.mutex);
  if (!conflict.empty()) machine.Report(std::move(conflict));
  for (const auto& mapping : footprint.mappings()) {
    mapping->uses.Set(stream.id, clock[stream.id]);
    if (!mapping->live) {
      machine.Report(Format("{}: {:#x} was unmapped while in use", work.name, mapping->begin));
    }
  }
}

void Execute(Machine& machine, const StreamState& stream, Operation& operation, Lock& lock) {
  const Work& work = *operation.work;
  if (work.kind == Work::Kind::kMarker) return;
  if (work.kind == Work::Kind::kHostFunction) {
    machine.known_to_host.Join(operation.after);
    lock.unlock();
    in_host_function = true;
    work.body();
    in_host_function = false;
    lock.lock();
    return;
  }
  if (work.kind == Work::Kind::kKernel) {
    if (machine.lost_context.Fires()) return Lose(machine, stream, CUDA_ERROR_LAUNCH_FAILED);
    ++machine.counters.kernels_executed;
  }
  Clock clock = operation.after;
  clock.Set(stream.id, clock[stream.id] + 1);
  lock.unlock();
  ExecuteOnDevice(machine, stream, work, clock);
  lock.lock();
}

void RunStream(Machine& machine, StreamState& stream) {
  Lock lock(machine.mutex);
  Tick paused_for = 0;
  while (true) {
    stream.wake.wait(lock, [&] { return CanProceed(machine, stream); });
    if (machine.stopping || stream.queue.empty()) return;
    const Tick tick = machine.finished[stream.id] + 1;
    if (!IsLost(machine, stream)) {
      const auto pause = Pause(machine.options.delay_seed, stream.id, tick);
      if (pause.count() > 0 && std::exchange(paused_for, tick) != tick) {
        lock.unlock();
        std::this_thread::sleep_for(pause);
        lock.lock();
        continue;  // It may have been held or lost meanwhile.
      }
      Execute(machine, stream, stream.queue.front(), lock);
    }
    stream.queue.pop_front();
    machine.finished.Set(stream.id, tick);
    --machine.counters.pending_operations;
    machine.WakeStreams();
    machine.progress.notify_all();
  }
}

void CountOverlap(Machine& machine, StreamState& stream, Work::Kind kind) {
  const bool beside_kernel = machine.HasKernelBeside(stream);
  const bool beside_copy = std::ranges::any_of(machine.streams, [&](const auto& other) {
    return other->last_copy > stream.clock[other->id];
  });
  if (kind == Work::Kind::kKernel) {
    machine.counters.kernels_overlapping_kernels += beside_kernel;
    machine.counters.copies_overlapping_kernels += beside_copy;
    stream.last_kernel = stream.clock[stream.id];
  } else if (kind == Work::Kind::kCopy) {
    machine.counters.copies_overlapping_kernels += beside_kernel;
    stream.last_copy = stream.clock[stream.id];
  }
}

}  // namespace

Machine* LiveMachine() { return live_machine; }

bool InHostFunction() { return in_host_function; }

Machine::Machine(const EmulatorOptions& chosen) : options(chosen), serial(++machines_made) {
  if (options.device_count < 0 || options.device_count > kMostDevices) {
    throw std::invalid_argument("the emulator has from 0 to 32 devices");
  }
  if (options.granularity < kPageBytes || (options.granularity & (options.granularity - 1)) != 0) {
    throw std::invalid_argument("the granularity must be a power of two, and at least 4096");
  }
  devices.resize(options.device_count);
  Machine* none = nullptr;
  if (!live_machine.compare_exchange_strong(none, this)) {
    throw std::logic_error("another EmulatedCuda is alive");
  }
}

Machine::~Machine() {
  {
    const Lock lock(mutex);
    stopping = true;
    WakeStreams();
  }
  for (const auto& stream : streams) stream->thread.join();
  live_machine = nullptr;
}

const std::shared_ptr<StreamState>& Machine::AddStream(int device, bool blocking) {
  auto stream = std::make_shared<StreamState>();
  stream->id = streams.size();
  stream->device = device;
  stream->blocking = blocking;
  stream->thread = std::thread([this, &state = *stream] { RunStream(*this, state); });
  return streams.emplace_back(std::move(stream));
}

void Machine::RetireStream(StreamState& stream) {
  stream.destroyed = true;
  stream.wake.notify_one();
}

void Machine::OrderWithDefaultStream(StreamState& stream) {
  const StreamState* legacy = devices[stream.device].legacy_stream;
  if (legacy == nullptr || !stream.blocking) return;
  for (const auto& other : streams) {
    if (other->device == stream.device && other->blocking &&
        (&stream == legacy || other.get() == legacy)) {
      stream.clock.Join(other->clock);
    }
  }
}

void Machine::Enqueue(StreamState& stream, std::shared_ptr<const Work> work) {
  OrderWithDefaultStream(stream);
  stream.clock.Join(known_to_host);
  const Work::Kind kind = work->kind;
  stream.queue.push_back({std::move(work), stream.clock});
  stream.clock.Set(stream.id, stream.clock[stream.id] + 1);
  CountOverlap(*this, stream, kind);
  ++counters.pending_operations;
  if (stream.queue.size() == 1 && CanProceed(*this, stream)) stream.wake.notify_one();
}

void Machine::WakeStreams() {
  for (const auto& stream : streams) {
    if (CanProceed(*this, *stream)) stream->wake.notify_one();
  }
}

bool Machine::HasKernelBeside(const StreamState& stream) const {
  return std::ranges::any_of(
      streams, [&](const auto& other) { return other->last_kernel > stream.clock[other->id]; });
}

Clock Machine::Queued(int device) const {
  Clock all;
  for (const auto& stream : streams) {
    if (stream->device == device) all.Set(stream->id, stream->clock[stream->id]);
  }
  return all;
}

void Machine::Await(Lock& lock, const Clock& clock) {
  progress.wait(lock, [&] { return finished.Covers(clock); });
}

void Machine::Report(std::string violation) {
  if (violations.size() < kMostViolations) violations.push_back(std::move(violation));
}

}  // namespace greenroom::cuda::emulated
