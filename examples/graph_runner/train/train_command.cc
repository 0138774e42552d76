// `train`: makes a training step of a model for inference, and hands it to `run`.

#include <algorithm>

#include "base/errors.h"
#include "base/function_ref.h"
#include "examples/graph_runner/commands.h"
#include "examples/graph_runner/output_paths.h"
#include "examples/graph_runner/prepare.h"
#include "examples/graph_runner/train/data_set.h"
#include "examples/graph_runner/train/evaluation.h"
#include "examples/graph_runner/train/step.h"
#include "graph/ir/graph.h"
#include "scheduler/report/report.h"

namespace greenroom::runner {
namespace {

Result<std::int64_t> BatchSize(const Model& model, const TrainOptions& train, const DataSet& data) {
  constexpr std::int64_t kUnusual = 1024;
  const std::int64_t rows = data.rows();
  if (data.batch_size) {
    if (train.batch_size.value_or(*data.batch_size) == *data.batch_size) return *data.batch_size;
    return InvalidArgument("the files have batches of {}; --accumulate joins batches",
                           *data.batch_size);
  }
  const std::optional<std::int64_t> fixed = FixedBatchSize(model);
  if (!fixed && !train.batch_size && rows > kUnusual)
    Remark(Format("each step takes all {} rows; --batch-size cuts them into batches", rows));
  if (!fixed) return std::min(train.batch_size.value_or(rows), rows);
  if (train.batch_size.value_or(*fixed) != *fixed)
    return InvalidArgument("the model fixes its batch size at {}; --accumulate joins batches",
                           *fixed);
  if (rows < *fixed)
    return InvalidArgument("the model takes batches of {}, and the data has {} rows", *fixed, rows);
  return *fixed;
}

// Rounded up, so that no row is left out and no gradient is left unapplied.
std::int64_t StepsOfEpochs(const Options& options, std::int64_t rows, std::int64_t batch_size) {
  const auto groups = [](std::int64_t count, std::int64_t size) {
    return (count + size - 1) / size;
  };
  const std::int64_t period = options.train.optimizer.accumulation_steps;
  return groups(groups(rows * options.train.epochs, batch_size * options.ranks()), period) * period;
}

// With sharded weights no rank has room for whole sums, so each step scatters its gradients.
bool SumsApart(const Options& options) {
  return options.ranks() > 1 && options.train.optimizer.accumulation_steps > 1 &&
         !options.compile.shard_weights;
}

std::set<std::string> GradientSums(const Model& step) {
  std::set<std::string> names;
  for (const Value& value : step.graph().values) {
    if (value.kind == ValueKind::kVariable && value.name.ends_with(Optimizer::kSumSuffix))
      names.insert(value.name);
  }
  return names;
}

// `build` makes the step for what the ranks exchange.
Result<Prepared> PrepareSteps(const Engine& engine, Options options,
                              FunctionRef<Result<Model>(Optimizer::Exchange)> build) {
  using enum Optimizer::Exchange;
  const bool apart = SumsApart(options);
  GR_ASSIGN(Model step, build(apart ? kSums : kGradients));
  if (apart) options.compile.own_variables = GradientSums(step);
  GR_ASSIGN(Prepared prepared, PrepareModel(engine, options, std::move(step)));
  if (!apart) return prepared;
  GR_ASSIGN(const Model collecting, build(kNothing));
  options.compile.shard_optimizer = options.compile.offload_optimizer = false;
  options.compile.averaged_outputs = {"loss"};
  GR_ASSIGN(prepared.collector, prepared.session.AddGraph(collecting, options.compile));
  return prepared;
}

}  // namespace

Status TrainCommand(Options options) {
  const TrainOptions& train = options.train;
  const bool is_first = options.rank() == 0;
  if (is_first) GR_TRY(CheckWritable(train.output_file));
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_ASSIGN(const Model model, LoadGivenModel(engine, options));
  GR_ASSIGN(const DataSet data, DataSet::Open(model, options.inputs, train.labels_file));
  GR_ASSIGN(const Model sized, WithDims(model, std::exchange(options.dims, {})));
  GR_ASSIGN(const std::int64_t batch_size, BatchSize(sized, train, data));
  const std::int64_t steps =
      options.steps.value_or(StepsOfEpochs(options, data.rows(), batch_size));
  GR_ASSIGN(const Model shaped, ForBatchesOf(sized, data, batch_size));
  const auto build = [&](Optimizer::Exchange exchange) {
    TrainOptions chosen = train;
    chosen.optimizer.exchange = exchange;
    return BuildStep(shaped, chosen, data.BatchOf(kLabels, batch_size), steps);
  };

  options.steps = steps;
  options.inputs.clear();
  for (const auto& [name, path] : data.paths) options.inputs.push_back(Format("{}={}", name, path));
  GR_ASSIGN(Prepared prepared, PrepareSteps(engine, options, build));
  if (train.shuffles) prepared.batches.Shuffle();
  std::optional<Evaluation> evaluation;
  if (!train.evaluation_labels_file.empty()) {
    Result<Evaluation> ready = Evaluation::Prepare(model, prepared.session, options, batch_size);
    GR_TRY(ready.status().In("the evaluation"));
    evaluation = *std::move(ready);
    prepared.evaluate = [&](std::int64_t step) { return evaluation->Run(step); };
  }
  if (is_first && train.output_file.empty() && options.checkpoint_file.empty())
    Remark("there is no --output or --checkpoint, so the trained weights are not kept");

  GR_TRY(RunPrepared(engine, options, prepared));
  if ((is_first || !prepared.session.report().sharded.empty()) && !train.output_file.empty())
    GR_TRY(ExportModel(train.output_file, model, prepared.session));
  return evaluation ? evaluation->Run(steps) : Status();
}

}  // namespace greenroom::runner
