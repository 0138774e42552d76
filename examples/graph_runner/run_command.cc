// `run` and `bench`.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/device_pool.h"
#include "examples/graph_runner/json_output.h"
#include "examples/graph_runner/output_paths.h"
#include "examples/graph_runner/prepare.h"
#include "examples/graph_runner/progress_bar.h"
#include "examples/graph_runner/training.h"
#include "memory/pool/allocation_trace.h"

namespace greenroom::runner {
namespace {

using Clock = std::chrono::steady_clock;
using Values = std::vector<RunValue>;

// The times of the steps: of the latest million, in a longer run.
class StepTimes {
 public:
  // A progress bar shows up to `steps`.
  explicit StepTimes(std::int64_t steps) : progress_(steps) {}

  void Begin() { begin_ = Clock::now(); }
  void End() {
    constexpr size_t kMostKept = 1'000'000;
    const Clock::time_point now = Clock::now();
    if (times_.size() < kMostKept) times_.emplace_back();
    times_[steps_++ % kMostKept] = std::chrono::duration<double, std::milli>(now - begin_).count();
    progress_.Update(static_cast<std::int64_t>(steps_), now);
  }

  std::vector<double> Sorted() && {
    std::ranges::sort(times_);
    return std::move(times_);
  }

 private:
  ProgressBar progress_;
  Clock::time_point begin_;
  size_t steps_ = 0;
  std::vector<double> times_;
};

struct Outcome {
  std::int64_t steps = 0;
  Values outputs;
  std::vector<double> milliseconds;  // Sorted.

  double Quantile(double fraction) const {
    if (milliseconds.empty()) return 0;
    const double place = fraction * static_cast<double>(milliseconds.size() - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(milliseconds[below],
                     milliseconds[std::min(below + 1, milliseconds.size() - 1)],
                     place - static_cast<double>(below));
  }
};

// The steps that are left. Each stretch of them is one run, which the LoopCountActor repeats.
Result<Outcome> RunSteps(Prepared& prepared, const Values& inputs, RunOptions options,
                         Training& training, int rank, int ranks) {
  const std::int64_t first = training.start().step;
  const std::int64_t end = training.total_steps();
  if (first == end) return Outcome();
  StepTimes times(rank != 0 ? 0 : end - first);
  std::int64_t done = first;
  options.on_step = [&](std::int64_t step, const std::vector<Tensor>& outputs) {
    times.End();
    Status status = training.AfterStep(done + step + 1, outputs);
    times.Begin();
    return status;
  };
  std::optional<BatchFeeder> feeder;
  if (prepared.batches.count() > 0) {
    std::vector<Tensor> tensors;  // A model with variables has nothing else.
    for (const RunValue& input : inputs) tensors.push_back(std::get<Tensor>(input));
    feeder.emplace(prepared.batches, prepared.session.inputs(), std::move(tensors),
                   training.start().batches + rank, ranks, end - first);
  }
  Values outputs;
  while (done < end) {
    const Training::Stretch stretch = training.NextStretch(done);
    Session& session = stretch.collects ? *prepared.collector : prepared.session;
    options.steps = stretch.end - done;
    outputs.clear();
    times.Begin();
    GR_ASSIGN(outputs, feeder ? session.RunOnQueue(feeder->queue(), options).WaitForValues()
                              : session.RunValues(inputs, options));
    done = stretch.end;
    if (stretch.evaluates) GR_TRY(prepared.evaluate(done));
  }
  return Outcome{end - first, std::move(outputs), std::move(times).Sorted()};
}

// A call for each step, as a host would make.
Result<Outcome> Benchmark(Session& session, const Values& inputs, const RunOptions& options,
                          std::int64_t steps) {
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < 3 || (i < 1000 && Clock::now() - start < std::chrono::milliseconds(200));
       ++i) {
    GR_TRY(session.RunValues(inputs, options).status());
  }
  StepTimes times(steps);
  Values outputs;
  for (std::int64_t i = 0; i < steps; ++i) {
    times.Begin();
    outputs.clear();
    GR_ASSIGN(outputs, session.RunValues(inputs, options));
    times.End();
  }
  return Outcome{steps, std::move(outputs), std::move(times).Sorted()};
}

// The first values of `tensor`, which is dense.
std::string Preview(const Tensor& tensor) {
  constexpr std::int64_t kShown = 10;
  const Tensor first = tensor.View(Layout::Dense({std::min(tensor.size(), kShown)}));
  std::vector<std::string> parts;
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : first.ToStrings()) parts.push_back(Quoted(text));
  } else if (IsFloat(tensor.dtype()) || IsStorageType(tensor.dtype())) {
    for (const double value : first.ToDoubles()) parts.push_back(Format("{:.4g}", value));
  } else {
    for (const std::int64_t value : first.ToIntegers()) {
      parts.push_back(IsUnsigned(tensor.dtype()) ? std::to_string(static_cast<std::uint64_t>(value))
                                                 : std::to_string(value));
    }
  }
  if (tensor.size() > kShown) parts.emplace_back("...");
  return Join(parts, " ");
}

// An output, or a tensor of one that is a sequence.
struct ListedOutput {
  std::string name;
  std::string file;  // Without its extension.
  TensorType type;
  const Tensor* tensor;  // Null if no step ran.
};

std::vector<ListedOutput> ListOutputs(const Session& session, const Outcome& outcome) {
  std::vector<ListedOutput> listed;
  for (size_t i = 0; const auto& [name, type] : session.outputs()) {
    const std::string file = Format("output_{}", i);
    const RunValue* const value = outcome.steps > 0 ? &outcome.outputs[i] : nullptr;
    if (value == nullptr) listed.push_back({name, file, type, nullptr});
    if (const auto* const tensor = std::get_if<Tensor>(value))
      listed.push_back({name, file, tensor->type(), tensor});
    const auto* const sequence = std::get_if<Sequence>(value);
    for (size_t j = 0; sequence != nullptr && j < sequence->size(); ++j)
      listed.push_back({Format("{}[{}]", name, j), Format("{}_{}", file, j), (*sequence)[j].type(),
                        &(*sequence)[j]});
    ++i;
  }
  return listed;
}

void ReportAsText(const Session& session, const Outcome& outcome, bool with_values) {
  if (outcome.steps == 0) return Print("no steps are left to run\n");
  for (const auto& [name, file, type, tensor] : ListOutputs(session, outcome)) {
    if (with_values)
      Print(Format("{}  {}  {}\n", Printable(name), type.ToString(), Preview(*tensor)));
  }
  const SessionStats stats = session.stats();
  Print(outcome.steps == 1
            ? Format("1 step in {:.3f} ms\n", outcome.Quantile(0))
            : Format("{} steps: median {:.3f} ms, fastest {:.3f} ms, 95th percentile {:.3f} ms\n",
                     outcome.steps, outcome.Quantile(0.5), outcome.Quantile(0),
                     outcome.Quantile(0.95)));
  Print(Format(
      "{} kernels and {} actors, compiled in {:.0f} ms; peak memory {}, of which {} transient\n",
      stats.kernels, stats.actors, stats.compile_ms, stats.peak_bytes.ToString(),
      stats.transient_bytes.ToString()));
  if (stats.planned_slowdown > 1) {
    Print(Format("to fit the budget, a step is predicted to take {:.2f} times as long\n",
                 stats.planned_slowdown));
  }
}

void ReportAsJson(const Engine& engine, const Session& session, const Options& options,
                  const Outcome& outcome) {
  const SessionStats stats = session.stats();
  nlohmann::json json = {{"device", options.compile.device},
                         {"threads", engine.threads()},
                         {"ranks", options.ranks()},
                         {"steps", outcome.steps},
                         {"median_ms", outcome.Quantile(0.5)},
                         {"min_ms", outcome.Quantile(0)},
                         {"p95_ms", outcome.Quantile(0.95)},
                         {"compile_ms", stats.compile_ms},
                         {"kernels", stats.kernels},
                         {"actors", stats.actors},
                         {"peak_bytes", stats.peak_bytes.count()},
                         {"transient_bytes", stats.transient_bytes.count()},
                         {"planned_bytes", stats.planned_bytes.count()},
                         {"planned_slowdown", stats.planned_slowdown},
                         {"compilations", stats.compilations},
                         {"outputs", nlohmann::json::array()}};
  for (const auto& [name, file, type, tensor] : ListOutputs(session, outcome)) {
    json["outputs"].push_back(
        {{"name", name}, {"dtype", NameOf(type.dtype)}, {"shape", type.dims}});
    if (name == "loss" && tensor != nullptr && tensor->size() == 1)
      json["loss"] = tensor->ToDoubles()[0];
  }
  PrintJson(json);
}

std::string OutputPath(const Options& options, std::string_view file) {
  return Format("{}/{}.{}", options.output_folder, file, options.output_format);
}

Status PrepareOutputFolder(const Session& session, const Options& options) {
  if (options.output_folder.empty()) return {};
  for (const auto& [name, type] : session.outputs()) {
    if ((type.dtype == DType::kBFloat16 || type.dtype == DType::kString ||
         IsStorageType(type.dtype)) &&
        options.output_format == "npy") {
      return InvalidArgument("output {} is {}, which .npy cannot hold; give --output-format pb",
                             Quoted(name), NameOf(type.dtype));
    }
  }
  std::error_code error;
  std::filesystem::create_directories(options.output_folder, error);
  if (error)
    return InvalidArgument("cannot create the folder {}: {}", Quoted(options.output_folder),
                           error.message());
  return CheckWritable(OutputPath(options, "output_0"));
}

}  // namespace

Status RunCommand(const Options& options) {
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_TRY(CheckWritable(options.allocation_trace_file));
  const auto allocations = std::make_shared<AllocationRecorder>();
  if (!options.allocation_trace_file.empty()) {
    GR_ASSIGN(const std::shared_ptr<Allocator> pool, DevicePool(engine, options));
    pool->Record(allocations);
  }
  GR_ASSIGN(Prepared prepared, Prepare(engine, options));
  return RunPrepared(engine, options, prepared, allocations.get());
}

Status RunPrepared(const Engine& engine, const Options& options, Prepared& prepared,
                   const AllocationRecorder* allocations) {
  const bool bench = options.command == "bench";
  Session& session = prepared.session;
  const bool noise = options.random_inputs || (bench && prepared.given.empty());
  if (noise && !options.random_inputs && !session.inputs().empty()) Remark("using random inputs");
  GR_ASSIGN(const Values inputs, InputsInOrder(session, prepared.given, noise));
  GR_TRY(PrepareOutputFolder(session, options));
  GR_TRY(CheckWritable(options.trace_file));

  constexpr std::int64_t kDefaultBenchSteps = 20;
  if (const std::int64_t rows = prepared.batches.rows_left_over();
      rows > 0 && !bench && options.rank() == 0)
    Remark(Format("the last {} rows do not fill a batch, so it goes on with the first", rows));
  Training training(options, session, prepared.batches.count(), prepared.collector.has_value());
  GR_TRY(training.Start());

  RunOptions run;
  if (options.timeout_seconds) {
    run.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                      std::chrono::duration<double>(*options.timeout_seconds));
  }
  const Result<Outcome> outcome =
      bench ? Benchmark(session, inputs, run, options.steps.value_or(kDefaultBenchSteps))
            : RunSteps(prepared, inputs, run, training, options.rank(), options.ranks());
  Status status = outcome.status();
  if (status.ok() && !options.output_folder.empty() && outcome->steps > 0) {
    for (const auto& [name, file, type, tensor] : ListOutputs(session, *outcome)) {
      if (status.ok()) status = SaveTensor(OutputPath(options, file), *tensor, name);
    }
  }
  if (outcome.ok() && outcome->steps > 0) status.Update(training.Finish());
  // The trace of a run that failed is the one most wanted.
  if (!options.trace_file.empty()) {
    const Result<std::string> trace = session.TraceJson();
    status.Update(trace.ok() ? WriteFile(options.trace_file, *trace) : trace.status());
  }
  if (allocations != nullptr && !options.allocation_trace_file.empty()) {
    status.Update(
        WriteFile(options.allocation_trace_file, FormatAllocationTrace(allocations->trace())));
  }
  if (!status.ok() || options.rank() != 0) return status;
  if (options.json) {
    ReportAsJson(engine, session, options, *outcome);
  } else {
    ReportAsText(session, *outcome, /*with_values=*/!bench);
  }
  return {};
}

}  // namespace greenroom::runner
