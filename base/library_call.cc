#include "base/library_call.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <tuple>

namespace greenroom {
namespace {

using Clock = std::chrono::steady_clock;

// An error would have the host's thread report it, or exit again, while the process is ending. So
// it comes only if the exit takes longer than this, as when it waits for that very thread.
constexpr std::chrono::seconds kExitTime(2);

// These belong to the process, as the libraries' state does. None has a destructor or a lock.
constinit std::atomic<int> threads_inside = 0;
constinit std::atomic<int> forks = 0;
constinit std::atomic<Clock::time_point> exit_began = Clock::time_point();
constinit std::atomic<unsigned> first_uses_seen = 0;
constinit thread_local int depth = 0;
constinit thread_local bool is_exiting_thread = false;

bool IsExiting() { return exit_began.load() != Clock::time_point(); }

void Pause() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

void AwaitOtherThreads() {
  while (threads_inside > (depth > 0 ? 1 : 0)) Pause();
}

void BeforeFork() {
  ++forks;
  AwaitOtherThreads();
}

void InChild() {
  forks = 0;
  threads_inside = depth > 0 ? 1 : 0;
}

void BeforeExit() {
  is_exiting_thread = true;
  if (!IsExiting()) exit_began = Clock::now();
  AwaitOtherThreads();
}

// `exit` destroys the calling thread's thread-local objects before any static one, whenever that
// was made. So this is in time even for a library that is half-way through its first call.
struct MainThreadWatch {
  ~MainThreadWatch() { BeforeExit(); }
};

[[maybe_unused]] const bool kInstalled = [] {
  if (gettid() == getpid()) {
    thread_local const MainThreadWatch kWatch;
  }
  return pthread_atfork(BeforeFork, [] { --forks; }, InChild) == 0;
}();

}  // namespace

LibraryCall::LibraryCall(bool first_uses) : first_uses_(first_uses) {
  while (depth == 0) {
    ++threads_inside;
    if (forks == 0 && (!IsExiting() || is_exiting_thread)) break;
    --threads_inside;
    admitted_ = !IsExiting() || Clock::now() < exit_began.load() + kExitTime;
    if (!admitted_) return;
    Pause();
  }
  ++depth;
}

LibraryCall::~LibraryCall() {
  if (!admitted_ || --depth > 0) return;
  // For an exit on any other thread. A handler runs before the destructors that were registered
  // earlier, so it is added again now and then: after the first call, the second, the fourth...
  if (first_uses_ && std::has_single_bit(++first_uses_seen)) std::ignore = std::atexit(BeforeExit);
  --threads_inside;
}

Status LibraryCall::Check() const {
  return admitted_ ? Status() : Status(StatusCode::kUnavailable, "the process is exiting");
}

}  // namespace greenroom
