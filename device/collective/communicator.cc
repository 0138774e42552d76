#include "device/collective/communicator.h"

#include <algorithm>
#include <memory>
#include <thread>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "device/stream.h"

namespace greenroom {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = Communicator::Seconds;

constexpr Seconds kPatience(0.05);

// For a provider that does not block. The thread shares its core with kernels, so it spins only
// briefly, and looks ever less often for a rank that is far behind.
void Pause(Seconds waited) {
  constexpr Seconds kSpin(100e-6);
  constexpr Seconds kShortest(20e-6);
  constexpr Seconds kLongest(1e-3);
  if (waited < kSpin) return std::this_thread::yield();
  std::this_thread::sleep_for(std::clamp(waited / 64, kShortest, kLongest));
}

}  // namespace

Status Communicator::Membership::Check() const {
  constexpr Seconds kLongest(1e9);
  if (rank < 0 || rank >= ranks) return InvalidArgument("there is no rank {} of {}", rank, ranks);
  if (!(timeout.count() > 0 && timeout.count() <= kLongest.count())) {
    return InvalidArgument("the timeout of collectives is {} s, and must be above 0 and at most {}",
                           timeout.count(), kLongest.count());
  }
  return {};
}

void Communicator::Break(const Status& cause) {
  const std::scoped_lock lock(mutex_);
  broken_.Update(Failed("this rank has left the others: {}", cause.message()));
}

Status Communicator::health() const {
  GR_TRY(witness_.Check());
  const std::scoped_lock lock(mutex_);
  return broken_;
}

Status Communicator::Expect(size_t count) {
  GR_TRY(health());
  std::unique_lock lock(mutex_);
  const size_t left = std::exchange(expected_, count);
  lock.unlock();
  if (left > 0) Break(Failed("an earlier step did not make the last {} of its collectives", left));
  return health();
}

Status Communicator::Run(std::string_view name, const Collective& collective, const Watch& watch) {
  GR_TRY(witness_.Check());
  const std::scoped_lock running(running_);
  GR_TRY(health());
  Status status = CatchExceptions([&] { return Await(collective, watch); });
  if (status.ok()) {
    const std::scoped_lock lock(mutex_);
    if (expected_ > 0) --expected_;
    return {};
  }
  Break(status.In(name));
  const Result<bool> let_go = CatchExceptions([&]() -> Result<bool> { return Abort(); });
  if (!let_go.ok() || !*let_go) {
    watch.forfeit();
  } else if (watch.stream != nullptr) {
    std::ignore = Synchronize(*watch.stream);
  }
  return status;
}

Status Communicator::Await(const Collective& collective, const Watch& watch) {
  const Clock::time_point start = Clock::now();
  const Seconds timeout = membership_.timeout;
  std::shared_ptr<Event> end;
  GR_TRY(Start(collective));
  while (true) {
    const Result<bool> done = Wait(std::min(kPatience, timeout));
    if (done.ok() && *done) {
      if (watch.stream == nullptr) return {};
      if (end == nullptr) {
        GR_ASSIGN(end, watch.stream->Record());
      }
      // A device's collective also ends when it has failed.
      if (end->IsComplete()) {
        GR_TRY(end->Wait());
        return Wait({}).status();
      }
    }
    const Seconds waited = Clock::now() - start;
    if (waited >= timeout) {
      return {StatusCode::kDeadlineExceeded,
              Format("rank {} of {} has waited {:g} s for the others; one has died or stalled",
                     rank(), ranks(), timeout.count())};
    }
    GR_TRY(done.status());
    if (watch.unwanted && watch.unwanted()) return {StatusCode::kCancelled, "its run ended"};
    Pause(waited);
  }
}

}  // namespace greenroom
