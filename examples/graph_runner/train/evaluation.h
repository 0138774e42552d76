#pragma once

#include <cstdint>
#include <vector>

#include "examples/graph_runner/batches.h"
#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// The loss on other data, with the weights of a session that trains. Ranks share the batches, so
// all must make the same calls. `options` must outlive it.
class Evaluation {
 public:
  // It checks and compiles everything, so that no mistake shows only after the training.
  static Result<Evaluation> Prepare(const Model& model, Session& training, const Options& options,
                                    std::int64_t batch_size);

  // Rank 0 prints the mean loss, and a classifier's accuracy.
  Status Run(std::int64_t step);

 private:
  Evaluation(const Options& options, Session session, Batches batches, std::int64_t rows,
             std::int64_t batch_size)
      : options_(&options),
        session_(std::move(session)),
        batches_(std::move(batches)),
        rows_(rows),
        batch_size_(batch_size) {}

  // Each output's sum over this rank's rows.
  Result<std::vector<double>> OwnTotals();

  const Options* options_;
  Session session_;
  Batches batches_;
  std::int64_t rows_;
  std::int64_t batch_size_;
};

}  // namespace greenroom::runner
