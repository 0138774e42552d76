#include "tests/emulated_cuda/grid.h"

#include <array>
#include <bit>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "tests/emulated_cuda/device_access.h"
#include "tests/emulated_cuda/fiber.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr int kMaxThreads = 1024;

std::map<std::string_view, HostKernel>& Kernels() {
  static std::map<std::string_view, HostKernel> kernels;
  return kernels;
}

Dim3 Unflatten(std::uint64_t index, Dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

[[noreturn]] void Fault(std::string what) {
  throw DeviceFault{DeviceFault::Kind::kIllegalInstruction, std::move(what)};
}

// A fiber runs one thread after another as plain calls. Only when a thread has to wait does another
// fiber take over the threads that have not started.
class BlockRunner {
 public:
  void Prepare(const HostKernel& kernel, const void* parameters, Dim3 size, bool backwards) {
    kernel_ = &kernel;
    parameters_ = parameters;
    backwards_ = backwards;
    count_ = static_cast<int>(size.x * size.y * size.z);
    Dim3 index{};
    for (int i = 0; i < count_; ++i) {
      indices_[i] = index;
      if (++index.x < size.x) continue;
      index.x = 0;
      if (++index.y == size.y) index = {0, 0, index.z + 1};
    }
  }

  void RunBlock() {
    started_ = finished_ = fibers_used_ = at_barrier_ = 0;
    ready_begin_ = ready_end_ = 0;
    for (int first = 0; first < count_; first += kWarpSize) {
      const int lanes = count_ - first;
      warps_[first / kWarpSize] = {.live = lanes >= kWarpSize ? ~0U : (1U << lanes) - 1};
    }
    home_.SwitchTo(Next());
    if (fault_) throw *std::exchange(fault_, std::nullopt);
  }

  void Synchronize(int line) {
    if (finished_ > 0) Fault(Format("divergent barrier: a thread skipped line {}", line));
    if (at_barrier_ > 0 && line != barrier_line_) {
      Fault(Format("divergent barrier: threads wait at lines {} and {}", barrier_line_, line));
    }
    barrier_line_ = line;
    barrier_[at_barrier_++] = running_;
    if (at_barrier_ == count_) {
      for (int i = 0; i < count_; ++i) MakeReady(barrier_[i]);
      at_barrier_ = 0;
    }
    Wait();
  }

  std::uint64_t Exchange(unsigned mask, std::uint64_t value, int source) {
    const int self = running_;
    const int lane = self % kWarpSize;
    if ((mask >> lane & 1) == 0) {
      Fault(Format("bad shuffle mask: {:#x} leaves out lane {}, which uses it", mask, lane));
    }
    Thread& thread = threads_[self];
    thread.mask = mask;
    thread.value = value;
    thread.source = source;
    warps_[self / kWarpSize].waiting |= 1U << lane;
    MeetIfComplete(self / kWarpSize, mask);
    Wait();
    return thread.result;
  }

 private:
  struct Thread {
    Fiber* fiber;
    unsigned mask;
    int source;
    std::uint64_t value;
    std::uint64_t result;
  };
  struct Warp {
    unsigned live;
    unsigned waiting;
  };

  static Fiber& RunThreads();

  void Become(int thread) {
    running_ = thread;
    position.thread = indices_[thread];
    position.lane = thread % kWarpSize;
  }

  void RunThread(int thread, Fiber& fiber) {
    threads_[thread].fiber = &fiber;
    Become(thread);
    kernel_->run(parameters_);
    ++finished_;
    if (at_barrier_ > 0)
      Fault(Format("divergent barrier: a thread skipped line {}", barrier_line_));
    // A mask may name lanes that have exited, so this one may be the last that others waited for.
    const int index = thread / kWarpSize;
    Warp& warp = warps_[index];
    warp.live &= ~(1U << thread % kWarpSize);
    for (unsigned rest = warp.waiting; rest != 0; rest &= (rest - 1) & warp.waiting) {
      MeetIfComplete(index, threads_[index * kWarpSize + std::countr_zero(rest)].mask);
    }
  }

  void MeetIfComplete(int index, unsigned mask) {
    Warp& warp = warps_[index];
    const unsigned members = mask & warp.live;
    if ((warp.waiting & members) != members) return;
    Thread* lanes = &threads_[index * kWarpSize];
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      if (lanes[std::countr_zero(rest)].mask != mask) return;
    }
    warp.waiting &= ~members;
    for (unsigned rest = members; rest != 0;) {
      const int lane = backwards_ ? kWarpSize - 1 - std::countl_zero(rest) : std::countr_zero(rest);
      rest &= ~(1U << lane);
      const int source = lanes[lane].source;
      if ((members >> source & 1) == 0) {
        Fault(Format("bad shuffle mask: lane {} reads lane {}, which takes no part", lane, source));
      }
      lanes[lane].result = lanes[source].value;
      MakeReady(index * kWarpSize + lane);
    }
  }

  void MakeReady(int thread) { ready_[ready_end_++ % kMaxThreads] = thread; }

  void Wait() {
    Fiber& self = *threads_[running_].fiber;
    Fiber& next = Next();
    if (&next != &self) self.SwitchTo(next);
  }

  Fiber& Next() {
    if (ready_begin_ != ready_end_) {
      Become(ready_[ready_begin_++ % kMaxThreads]);
      return *threads_[running_].fiber;
    }
    if (started_ < count_) {
      fibers_[fibers_used_].Start(&RunThreads);
      return fibers_[fibers_used_++];
    }
    if (finished_ < count_) {
      Fault("bad shuffle mask: it names lanes that wait at a barrier or with another mask");
    }
    return home_;
  }

  const HostKernel* kernel_ = nullptr;
  const void* parameters_ = nullptr;
  bool backwards_ = false;
  int count_ = 0;
  int started_ = 0;
  int finished_ = 0;
  int running_ = 0;
  int fibers_used_ = 0;
  int at_barrier_ = 0;
  int barrier_line_ = 0;
  unsigned ready_begin_ = 0;
  unsigned ready_end_ = 0;
  std::optional<DeviceFault> fault_;
  Fiber home_;
  std::array<Fiber, kMaxThreads> fibers_;
  std::array<Dim3, kMaxThreads> indices_{};
  std::array<Thread, kMaxThreads> threads_{};
  std::array<Warp, kMaxThreads / kWarpSize> warps_{};
  std::array<int, kMaxThreads> ready_{};
  std::array<int, kMaxThreads> barrier_{};
};

BlockRunner runner;

Fiber& BlockRunner::RunThreads() {
  Fiber& self = runner.fibers_[runner.fibers_used_ - 1];
  try {
    while (runner.started_ < runner.count_) {
      const int turn = runner.started_++;
      runner.RunThread(runner.backwards_ ? runner.count_ - 1 - turn : turn, self);
    }
    return runner.Next();
  } catch (const DeviceFault& fault) {
    const Dim3 thread = position.thread;
    const Dim3 block = position.block;
    runner.fault_ = {
        fault.kind, Format("{}, in thread ({}, {}, {}) of block ({}, {}, {})", fault.what, thread.x,
                           thread.y, thread.z, block.x, block.y, block.z)};
  }
  return runner.home_;
}

}  // namespace

bool RegisterKernel(const HostKernel& kernel) {
  return Kernels().emplace(kernel.name, kernel).second;
}

const HostKernel* FindKernel(const char* name) {
  const auto found = Kernels().find(name);
  return found == Kernels().end() ? nullptr : &found->second;
}

void RunGrid(const HostKernel& kernel, const void* parameters, Dim3 grid, Dim3 block,
             bool backwards) {
  position.grid_size = grid;
  position.block_size = block;
  runner.Prepare(kernel, parameters, block, backwards);
  const std::uint64_t blocks = std::uint64_t{grid.x} * grid.y * grid.z;
  for (std::uint64_t i = 0; i < blocks; ++i) {
    position.block = Unflatten(backwards ? blocks - 1 - i : i, grid);
    runner.RunBlock();
  }
}

void SynchronizeBlock(int line) { runner.Synchronize(line); }

std::uint64_t ExchangeInWarp(unsigned mask, std::uint64_t value, int source) {
  return runner.Exchange(mask, value, source);
}

}  // namespace greenroom::cuda::emulated
