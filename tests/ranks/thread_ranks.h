// Ranks within one process, so that a test sees all of them, and so do the sanitizers.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "device/collective/communicator.h"

namespace greenroom::test {

using Communicators = std::vector<std::shared_ptr<Communicator>>;

// Where ranks bring their collectives. `mutex` guards the rest.
struct Meeting {
  // With the lock held. The last rank to arrive does what they all ask for, in host memory, adding
  // in the order of the ranks, and wakes the others.
  void Arrive(int rank, int ranks, const Collective& collective);

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Collective> collectives;
  size_t present = 0;
  size_t finished = 0;  // How many collectives are over.
  bool matched = true;  // Whether the ranks have always asked for the same.
};

// A collective happens once all ranks have started it. Like MPI, a rank cannot withdraw from one,
// so its memory is written even after it has given up.
Communicators ThreadRanks(int count, Communicator::Seconds timeout = std::chrono::minutes(2));

// The same rank, but it calls `hook` in the place of each Start, with a function that does that.
using StartHook = std::function<Status(const Collective&, const std::function<Status()>& start)>;
std::shared_ptr<Communicator> Hooked(std::shared_ptr<Communicator> rank, StartHook hook);

}  // namespace greenroom::test
