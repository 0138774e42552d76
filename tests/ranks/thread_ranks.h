// Ranks within one process, so that a test sees all of them, and so do the sanitizers.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/collective/communicator.h"

namespace greenroom::test {

using Communicators = std::vector<std::shared_ptr<Communicator>>;

// Does what each rank's collective asks for, in host memory, adding in the order of the ranks.
// False if they do not match.
bool Combine(std::span<const Collective> collectives);

// A collective happens once all ranks have started it. Like MPI, a rank cannot withdraw from one,
// so its memory is written even after it has given up.
Communicators ThreadRanks(int count, Communicator::Seconds timeout = std::chrono::minutes(2));

// The same rank, but it calls `hook` in the place of each Start, with a function that does that.
using StartHook = std::function<Status(const Collective&, const std::function<Status()>& start)>;
std::shared_ptr<Communicator> Hooked(std::shared_ptr<Communicator> rank, StartHook hook);

}  // namespace greenroom::test
