#pragma once

#include <optional>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// Vectors with a float32 for each row of a batch.
struct RowTotals {
  GraphBuilder::Ref loss;
  GraphBuilder::Ref labels;                  // How many the loss is a sum over.
  std::optional<GraphBuilder::Ref> correct;  // How many of those a classifier got right.
};

// Adds the input kLabels and the loss to `g`, which has imported `model`.
Result<RowTotals> AddObjective(GraphBuilder& g, const Model& model, const TrainOptions& options,
                               const TensorType& labels);

}  // namespace greenroom::runner
