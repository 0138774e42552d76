// The state of the emulated driver, shared by its calls and by the threads of its streams.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "tests/emulated_cuda/address_space.h"
#include "tests/emulated_cuda/clock.h"
#include "tests/emulated_cuda/emulator.h"

namespace greenroom::cuda::emulated {

// Whatever a handle stands for.
struct Object {
  virtual ~Object() = default;
};

// What an operation does. Its arguments are frozen in `body`, so a graph can repeat it.
struct Work {
  enum class Kind : std::uint8_t { kMarker, kKernel, kCopy, kHostFunction };

  Kind kind = Kind::kMarker;
  const char* name = "";
  std::function<void()> body;
};

struct Operation {
  std::shared_ptr<const Work> work;
  Clock after;  // It starts when all of this has finished.
};

struct Capture;

// A place in a capture: the nodes that the next one depends on.
struct CapturePoint {
  std::shared_ptr<Capture> capture;  // Null outside a capture.
  std::vector<std::size_t> nodes;
};

struct StreamState : Object {
  std::size_t id = 0;
  int device = 0;
  bool blocking = false;  // Whether it is ordered with the legacy default stream.
  bool destroyed = false;
  Clock clock;  // What its next operation comes after.
  Tick last_kernel = 0;
  Tick last_copy = 0;
  CapturePoint captured;
  std::deque<Operation> queue;  // The front one stays while it executes.
  std::condition_variable wake;
  std::thread thread;
};

// A device with its primary context.
struct DeviceState {
  int references = 0;
  CUresult error = CUDA_SUCCESS;  // The sticky one.
  std::size_t used_bytes = 0;
  StreamState* legacy_stream = nullptr;
  std::unordered_map<std::thread::id, StreamState*> thread_streams;
};

// Chooses the calls that an injected failure hits.
struct Countdown {
  bool Fires() {
    if (nth == 0) return false;
    if (nth > 1) {
      --nth;
      return false;
    }
    if (--times <= 0) nth = 0;
    return true;
  }

  int nth = 0;
  int times = 1;
};

// Every member needs `mutex`, except `options`, `serial` and `executing`.
struct Machine {
  explicit Machine(const EmulatorOptions& chosen);
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  const std::shared_ptr<StreamState>& AddStream(int device, bool blocking);
  // Its thread ends once the queued work has finished.
  static void RetireStream(StreamState& stream);
  // Gives the stream's next operation the order that the default stream implies.
  void OrderWithDefaultStream(StreamState& stream);
  void Enqueue(StreamState& stream, std::shared_ptr<const Work> work);
  void WakeStreams();

  // Whether the stream's next operation is not ordered after another stream's last kernel.
  bool HasKernelBeside(const StreamState& stream) const;
  // All that has been queued on a device.
  Clock Queued(int device) const;
  // Gives up `lock` until all of `clock` has finished or been dropped.
  void Await(std::unique_lock<std::mutex>& lock, const Clock& clock);

  void Report(std::string violation);

  const EmulatorOptions options;
  const std::uint64_t serial;  // Tells the emulators of one process apart.

  // Held while a kernel or a copy executes, and taken before `mutex`. Races are found from clocks,
  // so nothing is lost by executing one at a time, and a racy program stays defined for the host.
  std::mutex executing;
  std::mutex mutex;
  std::condition_variable progress;

  bool initialized = false;
  bool held = false;
  bool stopping = false;
  std::vector<DeviceState> devices;
  std::vector<std::shared_ptr<StreamState>> streams;  // By id; they stay after being destroyed.
  std::vector<std::shared_ptr<Capture>> captures;     // Those in progress.
  std::unordered_map<std::uintptr_t, std::shared_ptr<Object>> objects;  // By handle.
  std::unordered_map<Address, std::size_t> reservations;
  AddressSpace memory;

  Clock finished;
  // What the host has been told is finished. Its threads pass that on by means that the driver
  // cannot see, so they count as one.
  Clock known_to_host;

  Countdown failed_allocation, failed_host_allocation, failed_map, failed_set_access;
  Countdown failed_launch, lost_context, ignored_wait;
  EmulatorCounters counters;
  std::vector<std::string> violations;
};

// The machine that is alive, or null.
Machine* LiveMachine();

// Whether this thread is inside a host function.
bool InHostFunction();

}  // namespace greenroom::cuda::emulated
