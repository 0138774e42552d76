// A CUDA driver, cuBLASLt, cuDNN and NVRTC that run on the host, behind the product's function
// table. It executes the source of our kernels, and reports the mistakes that a GPU would punish
// only now and then.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "device/cuda/api.h"

namespace greenroom::cuda {

namespace emulated {
struct Machine;
}

struct EmulatorOptions {
  int device_count = 1;
  std::size_t memory_capacity = std::size_t{1} << 30;  // Of each device.
  // Chooses the pause before each operation of each stream; with 0 there are none. An odd seed also
  // runs the blocks and threads of a kernel backwards.
  std::uint64_t delay_seed = 0;
  bool virtual_memory = true;
  std::size_t granularity = std::size_t{2} << 20;  // Of virtual mappings; a power of two.
  int multiprocessors = 2;                         // Few, so that grid-stride loops do loop.
  int major = 8;                                   // Of the compute capability.
};

struct EmulatorCounters {
  // Successful calls since the emulator was made.
  std::int64_t driver_allocations = 0;  // cuMemAlloc, cuMemCreate and cuMemHostAlloc.
  std::int64_t driver_frees = 0;        // cuMemFree, cuMemRelease and cuMemFreeHost.
  std::int64_t mappings = 0;            // cuMemMap.
  // cuCtxSynchronize, cuMemFree, cuMemFreeHost and cuModuleUnload, which wait for every stream.
  std::int64_t device_synchronizations = 0;
  std::int64_t stream_synchronizations = 0;
  std::int64_t event_synchronizations = 0;
  // Kernels of ours, matrix products and convolutions, captured or not. A replay adds none.
  std::int64_t kernel_launches = 0;
  std::int64_t kernels_executed = 0;  // Those of replays too.
  std::int64_t graph_launches = 0;
  std::int64_t captures = 0;
  std::int64_t event_waits = 0;  // cuStreamWaitEvent.
  std::int64_t host_functions = 0;
  std::int64_t copies = 0;
  std::int64_t pageable_copies = 0;  // Those that made the caller wait for the stream.
  std::int64_t bytes_uploaded = 0;
  std::int64_t bytes_downloaded = 0;
  std::int64_t compilations = 0;  // By NVRTC, and of cuDNN's engines.

  // Operations that, when queued, were not ordered after the last such work of another stream.
  // While the streams are held, these depend on the order of the calls alone.
  std::int64_t kernels_overlapping_kernels = 0;
  std::int64_t copies_overlapping_kernels = 0;  // Whichever of the two was queued first.
  std::int64_t uploads_overlapping_kernels = 0;
  std::int64_t downloads_overlapping_kernels = 0;

  // The present state.
  std::int64_t pending_operations = 0;  // Queued and not finished.
  std::int64_t live_device_bytes = 0;
  std::int64_t live_pinned_bytes = 0;
  // Context references, streams, events, graphs, modules, address reservations, physical
  // allocations, library handles and descriptors.
  std::int64_t live_handles = 0;
};

// Thread-safe. One may be alive at a time, and it must outlive everything that calls its table.
class EmulatedCuda {
 public:
  explicit EmulatedCuda(const EmulatorOptions& options = {});
  ~EmulatedCuda();  // Drops the work that is still queued.
  EmulatedCuda(const EmulatedCuda&) = delete;
  EmulatedCuda& operator=(const EmulatedCuda&) = delete;

  const Api& api() const;

  // One line for each broken rule: a race, an illegal address, an invalid argument and so on.
  // Injected errors and a full device are not violations. Races are found as the work executes.
  std::vector<std::string> violations() const;
  EmulatorCounters counters() const;

  // Each injection counts from now: `nth` = 1 is the next such call, and 0 cancels. `times` calls
  // in a row then fail.
  // CUDA_ERROR_OUT_OF_MEMORY from cuMemAlloc or cuMemCreate.
  void FailAllocation(int nth, int times = 1);
  void FailHostAllocation(int nth, int times = 1);  // The same from cuMemHostAlloc,
  void FailMap(int nth, int times = 1);             // from cuMemMap,
  void FailSetAccess(int nth, int times = 1);       // and from cuMemSetAccess.
  // CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES from cuLaunchKernel or cuGraphLaunch, or EXECUTION_FAILED
  // from a product or a convolution. The context stays usable.
  void FailLaunch(int nth);
  // Instead of executing that kernel, its context is lost: queued work is dropped, host functions
  // never run, and calls return CUDA_ERROR_LAUNCH_FAILED until its last reference is released.
  void LoseContextAtKernel(int nth);
  // That cuStreamWaitEvent succeeds and orders nothing. Hold the streams to be sure of a race: once
  // the host has learnt that the producer finished, later work needs no wait.
  void IgnoreEventWait(int nth);

  // While held, streams accept work and start none, so a call that waits for a stream blocks.
  void HoldStreams();
  void ReleaseStreams();
  // Returns when no work is queued. It orders nothing, so it hides no race. Not while held.
  void WaitUntilIdle();

 private:
  std::unique_ptr<emulated::Machine> machine_;
  Api api_;
};

}  // namespace greenroom::cuda
