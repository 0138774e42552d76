// Checks of collectives that hold on every device and for every provider.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "session/engine.h"
#include "tests/ranks/thread_ranks.h"
#include "tests/support/deep_trainer.h"

namespace greenroom::test {

struct Rank {
  Engine engine;
  std::string device;
  std::shared_ptr<Communicator> communicator;

  Session Compile(const Model& model, CompileOptions options = {}) const;
};
using Ranks = std::vector<Rank>;

// Connects each of `hosts` with `connect`, all at once.
Communicators ConnectAll(
    const Communicators& hosts,
    const std::function<Result<std::shared_ptr<Communicator>>(std::shared_ptr<Communicator>)>&
        connect);

// One step on each session, all at once, with the input that `input_of` gives for the rank.
std::vector<Result<std::vector<Tensor>>> StepAll(std::vector<Session>& sessions,
                                                 const std::function<Tensor(size_t)>& input_of);

// All four ops, on operands that can and cannot be exchanged where they lie.
void CheckCollectiveOps(const Ranks& ranks, const CompileOptions& options = {});

// Trains `trainer` data-parallel, and checks that all ranks end with the same bits. Gives the
// weights.
Numbers TrainTogether(const Ranks& ranks, const DeepTrainer& trainer, CompileOptions options);

// The second of two ranks drops out of a step after they have compared their graphs. The
// communicators need a short timeout, and are then broken. Gives the first rank's session.
Session CheckLostRank(Ranks ranks);

}  // namespace greenroom::test
