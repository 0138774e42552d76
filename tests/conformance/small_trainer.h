#pragma once

#include <vector>

#include "session/engine.h"

namespace greenroom::test {

struct TrainingRun {
  std::vector<double> losses;
  std::vector<double> state;  // Every variable at the end, and the last gradient of the images.
};

// Trains a small seeded model on one batch for a few steps, each of which is one graph:
// convolution, batch norm, pooling, an embedding, layer norm, attention, dropout, cross entropy,
// their gradients, Adam and momentum. The test fails if an op is left to the host.
TrainingRun TrainSmallModel(const Engine& engine, const CompileOptions& options);

}  // namespace greenroom::test
