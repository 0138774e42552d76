#include "examples/graph_runner/train/evaluation.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <numeric>

#include "base/errors.h"
#include "examples/graph_runner/commands.h"
#include "examples/graph_runner/progress_bar.h"
#include "examples/graph_runner/ranks.h"
#include "examples/graph_runner/train/data_set.h"
#include "examples/graph_runner/train/objective.h"
#include "graph/training/initializers.h"
#include "scheduler/report/report.h"

namespace greenroom::runner {
namespace {

// The model's initializers that are variables of the session.
std::vector<std::string> SharedNames(const Model& model, const Session& session) {
  const Initializers initializers(model.graph());
  std::vector<std::string> names;
  for (const auto& [name, type] : session.variables()) {
    if (initializers.by_name().contains(name)) names.push_back(name);
  }
  return names;
}

// Only sharded weights bring the ranks into it.
CompileOptions OptionsBeside(const Session& training, const CompileOptions& given) {
  if (!given.shard_weights) return {.fusion = given.fusion};
  std::set<std::string> sharded;
  for (const auto& [name, whole] : training.report().sharded) sharded.insert(name);
  return {.fusion = given.fusion,
          .communicator = given.communicator,
          .bucket_size = given.bucket_size,
          .data_parallel = true,
          .shard_weights = true,
          .sharded_variables = std::move(sharded)};
}

Result<std::vector<double>> SumOverRanks(Communicator& ranks, const std::vector<double>& own) {
  std::vector<std::int64_t> bits(own.size());
  std::ranges::transform(own, bits.begin(),
                         [](double x) { return std::bit_cast<std::int64_t>(x); });
  GR_ASSIGN(const auto all, GatherNumbers(ranks, "adding up an evaluation", bits));
  std::vector<double> totals(own.size());
  for (const std::vector<std::int64_t>& row : all) {
    for (size_t i = 0; i < totals.size(); ++i) totals[i] += std::bit_cast<double>(row[i]);
  }
  return totals;
}

}  // namespace

Result<Evaluation> Evaluation::Prepare(const Model& model, Session& training,
                                       const Options& options, std::int64_t batch_size) {
  const TrainOptions& train = options.train;
  GR_ASSIGN(const DataSet data,
            DataSet::Open(model, train.evaluation_inputs, train.evaluation_labels_file));
  batch_size = data.batch_size.value_or(batch_size);
  GR_ASSIGN(const Model shaped, ForBatchesOf(model, data, batch_size));
  GR_ASSIGN(GraphBuilder g,
            GraphBuilder::Import(shaped, {.variables = SharedNames(model, training)}));
  GR_ASSIGN(const RowTotals rows, AddObjective(g, model, train, data.BatchOf(kLabels, batch_size)));
  g.Output("loss", rows.loss);
  g.Output("labels", rows.labels);
  if (rows.correct) g.Output("correct", *rows.correct);
  GR_ASSIGN(const Model measuring, g.Build());
  GR_ASSIGN(Session session,
            training.AddGraph(measuring, OptionsBeside(training, options.compile)));
  Batches batches;
  for (const auto& [name, path] : data.paths)
    GR_TRY(batches.AddRows(name, path, data.types.at(name).dtype, batch_size,
                           data.batch_size.has_value()));
  if (options.ranks() > 1) {
    GR_ASSIGN(const auto all,
              GatherNumbers(*options.compile.communicator, "comparing the ranks' evaluations",
                            {data.rows(), train.evaluate_every.value_or(0)}));
    if (std::ranges::count(all, all[0]) != std::ssize(all))
      return InvalidArgument("the ranks differ in --eval-every or in the length of their data");
  }
  return Evaluation(options, std::move(session), std::move(batches), data.rows(), batch_size);
}

// All ranks take equally many batches. The rows that come round again are not counted.
Result<std::vector<double>> Evaluation::OwnTotals() {
  const std::vector<TensorInfo> ports = session_.inputs();
  std::vector<double> totals(session_.outputs().size());
  for (std::int64_t round = 0; round < batches_.count(); round += options_->ranks()) {
    const std::int64_t index = round + options_->rank();
    const std::int64_t count =
        std::clamp<std::int64_t>(rows_ - index * batch_size_, 0, batch_size_);
    std::vector<Tensor> inputs(ports.size());
    GR_TRY(batches_.Read(index, ports, inputs));
    GR_ASSIGN(const std::vector<Tensor> outputs, session_.Run(std::move(inputs)));
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::vector<double> rows = outputs[i].ToDoubles();
      totals[i] = std::accumulate(rows.begin(), rows.begin() + count, totals[i]);
    }
  }
  return totals;
}

Status Evaluation::Run(std::int64_t step) {
  GR_ASSIGN(std::vector<double> totals, OwnTotals());
  if (options_->ranks() > 1) {
    GR_ASSIGN(totals, SumOverRanks(*options_->compile.communicator, totals));
  }
  if (options_->rank() != 0) return {};
  ProgressBar::Erase();
  Print(Format("evaluation  step {}  rows {}  loss {:.7g}{}\n", step, rows_, totals[0] / totals[1],
               totals.size() > 2 ? Format("  accuracy {:.4f}", totals[2] / totals[1]) : ""));
  std::fflush(stdout);
  return {};
}

}  // namespace greenroom::runner
