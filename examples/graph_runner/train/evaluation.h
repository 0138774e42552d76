#pragma once

#include <cstdint>
#include <string>

#include "examples/graph_runner/options.h"
#include "examples/graph_runner/train/data_set.h"

namespace greenroom::runner {

// The loss on other data, with the weights of a session that trains.
class Evaluation {
 public:
  // It checks and compiles everything, so that no mistake shows only after the training.
  static Result<Evaluation> Prepare(const Model& model, Session& training, const Options& options,
                                    std::int64_t batch_size);

  // A line with the mean loss, and a classifier's accuracy.
  Result<std::string> Run();

 private:
  Evaluation(Session session, DataSet data, std::int64_t batch_size)
      : session_(std::move(session)), data_(std::move(data)), batch_size_(batch_size) {}

  Session session_;
  DataSet data_;
  std::int64_t batch_size_;
};

}  // namespace greenroom::runner
