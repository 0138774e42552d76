#include "base/fork_witness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace greenroom {
namespace {

// These only cache the identity of the process, so engines share nothing through them. They are
// set without locks, because a fork may come at any moment.
constexpr size_t kPageSize = 4096;
alignas(kPageSize) constinit std::atomic<std::uint64_t> wiped_page[kPageSize / 8];
constinit std::atomic<std::uint64_t> generations = 0;  // Inherited, so a child's is a new one.

enum class Method : std::uint8_t { kUnknown, kWipedPage, kProcessId };
constinit std::atomic<Method> method = Method::kUnknown;

Method ChooseMethod() {
  Method chosen = method;
  if (chosen != Method::kUnknown) return chosen;
  const bool wipes = madvise(wiped_page, kPageSize, MADV_WIPEONFORK) == 0;
  method.compare_exchange_strong(chosen, wipes ? Method::kWipedPage : Method::kProcessId);
  return method;
}

}  // namespace

std::uint64_t ForkWitness::CurrentProcess() {
  std::atomic<std::uint64_t>& generation = wiped_page[0];
  std::uint64_t known = generation.load(std::memory_order_relaxed);
  if (known != 0) [[likely]] {
    return known;
  }
  if (ChooseMethod() == Method::kProcessId) return getpid();
  generation.compare_exchange_strong(known, ++generations);
  return generation;
}

Status ForkWitness::Refusal() {
  return {StatusCode::kUnavailable,
          "this process was forked from the one that made the engine, and has none of its "
          "threads; create a new engine here"};
}

}  // namespace greenroom
