#include "examples/graph_runner/options.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>

#include "base/errors.h"

namespace greenroom::runner {
namespace {

// The flags that are converted after parsing.
struct Raw {
  std::string granularity = "segment";
  std::string optimizer = "adamw";
  std::optional<std::string> budget;
  std::optional<std::string> capacity;
  std::optional<std::string> bucket_size;
  bool no_fusion = false;
  bool verbose = false;
  std::int64_t steps = 0;
  double timeout = 0;
};

CLI::Range StepCount() { return {std::int64_t{1}, std::int64_t{1} << 40}; }

// A range alone would let NaN pass.
CLI::Validator NumberFrom(double least) {
  const CLI::Validator number(
      [](const std::string& text) -> std::string {
        return std::isnan(std::strtod(text.c_str(), nullptr)) ? "it is not a number" : "";
      },
      "");
  return number & CLI::Range(least, 1e9);
}

void AddJsonFlag(CLI::App& command, Options& options) {
  command.add_flag("--json", options.json, "Print one JSON object");
}

void AddHtmlFlag(CLI::App& command, Options& options) {
  command.add_option("--html", options.html_file, "Write a page that shows the memory plan")
      ->type_name("FILE");
}

void AddDeviceFlags(CLI::App& command, Options& options, Raw& raw) {
  command.add_option("--device", options.compile.device, "Where to run, as `devices` lists it")
      ->type_name("NAME[:N]");
  command.add_option("--memory-budget", raw.budget, "The most memory to hold, such as 512MiB")
      ->type_name("SIZE");
}

void AddEngineFlags(CLI::App& command, Options& options, Raw& raw) {
  AddDeviceFlags(command, options, raw);
  command
      .add_option("--threads", options.engine.threads,
                  "Threads in all (default: the CPUs available)")
      ->check(CLI::Range(1, EngineOptions::kMostThreads));
  command.add_option("--granularity", raw.granularity, "What one actor owns")
      ->check(CLI::IsMember({"segment", "kernel"}));
  command.add_flag("--no-fusion", raw.no_fusion, "Keep one kernel for each op");
  command
      .add_option("--swap-dir", options.engine.swap_directory,
                  "Where a model on the CPU may swap to fit the budget")
      ->type_name("DIR");
  command.add_flag("--tf32", options.engine.allow_tf32, "Let a GPU multiply float32 as TF32");
  command.add_flag("--bfloat16", options.compile.bfloat16,
                   "Let the CPU multiply by float32 weights in bfloat16");
  command.add_flag("--verbose", raw.verbose, "Log each stage of compilation");
}

CLI::App& AddModelCommand(CLI::App& app, const char* name, const char* description,
                          Options& options, Raw& raw) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("model", options.model, "An ONNX file")->required();
  command.add_option("--input", options.inputs, "An input from a .npy or .pb file")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  command.add_option("--inputs", options.inputs_folder, "A folder of input_<i>.pb or .npy files")
      ->type_name("DIR");
  command.add_flag("--random-inputs", options.random_inputs,
                   "Fill the other inputs with seeded noise");
  command
      .add_option("--dim", options.dims,
                  "The size of a named dimension, or its range as LOWEST:HIGHEST")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  command.add_option("--state", options.state, "An output that feeds an input in the next step")
      ->type_name("OUTPUT=INPUT")
      ->allow_extra_args(false);
  command.add_flag("--map-weights", options.map_weights,
                   "Map the weights instead of reading them; their file must not change meanwhile");
  AddEngineFlags(command, options, raw);
  return command;
}

void AddRunFlags(CLI::App& command, Options& options, Raw& raw) {
  command.add_option("--steps", raw.steps, "How many steps")->check(StepCount());
  command.add_option("--timeout", raw.timeout, "Fail if the steps take longer")
      ->type_name("SECONDS")
      ->check(NumberFrom(1e-9));
  command.add_option("--output-dir", options.output_folder, "Write output_<i> files here")
      ->type_name("DIR");
  command.add_option("--output-format", options.output_format, "Their format")
      ->check(CLI::IsMember({"npy", "pb"}));
  command.add_option("--trace", options.trace_file, "Write a Chrome trace")->type_name("FILE");
  command
      .add_option("--allocation-trace", options.allocation_trace_file,
                  "Record the pool's requests, for `replay`")
      ->type_name("FILE");
  AddJsonFlag(command, options);
}

void AddTrainingFlags(CLI::App& command, Options& options) {
  CLI::Option* const checkpoint = command
                                      .add_option("--checkpoint", options.checkpoint_file,
                                                  "Keep the variables here, as safetensors")
                                      ->type_name("FILE");
  command.add_option("--checkpoint-every", options.checkpoint_every, "Save it every N steps")
      ->check(StepCount())
      ->needs(checkpoint);
  command.add_flag("--resume", options.resume, "Go on from the checkpoint, up to --steps in all")
      ->needs(checkpoint);
  command.add_flag("--offload-optimizer", options.compile.offload_optimizer,
                   "Keep and update the optimizer's state on the host, beside a GPU");
  command.add_option("--log-every", options.log_every, "Show the loss every N steps")
      ->check(StepCount());
}

void AddShardFlags(CLI::App& command, CLI::Option* parallel, Options& options, Raw& raw) {
  command
      .add_flag("--shard-weights", options.compile.shard_weights,
                "Keep only this rank's part of the weights, their gradients and their state")
      ->needs(parallel);
  command
      .add_flag("--shard-optimizer", options.compile.shard_optimizer,
                "Keep only this rank's part of the optimizer's state")
      ->needs(parallel);
  command
      .add_option("--bucket-size", raw.bucket_size, "The most to exchange at once (default: 8MiB)")
      ->type_name("SIZE")
      ->needs(parallel);
}

void AddRankFlags(CLI::App& command, Options& options, Raw& raw) {
  CLI::Option* const parallel =
      command.add_flag("--data-parallel", options.compile.data_parallel,
                       "Share the batches among the processes that mpirun started");
  AddShardFlags(command, parallel, options, raw);
  command
      .add_option("--collective-timeout", options.collective_timeout_seconds,
                  "Fail if another rank keeps this one waiting for longer")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(NumberFrom(1e-9))
      ->needs(parallel);
}

void AddObjectiveFlags(CLI::App& command, TrainOptions& train) {
  command
      .add_option("--labels", train.labels_file, "A .npy file with a row for each of the inputs'")
      ->type_name("FILE")
      ->required();
  command.add_option("--loss", train.loss, "By default, cross-entropy if the labels are integers")
      ->check(CLI::IsMember({"cross-entropy", "binary-cross-entropy", "mse"}));
  command
      .add_option("--prediction", train.prediction,
                  "What the loss reads (default: the first output)")
      ->type_name("NAME");
  command.add_option("--train", train.weights, "The initializers to train (default: all weights)")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  command.add_option("--freeze", train.frozen, "Leave these initializers as they are")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  command.add_flag("!--no-training-mode", train.training_mode,
                   "Keep dropout off and the statistics of batch norms fixed");
  CLI::Option* const labels = command
                                  .add_option("--eval-labels", train.evaluation_labels_file,
                                              "Labels to evaluate on at the end")
                                  ->type_name("FILE");
  CLI::Option* const inputs =
      command.add_option("--eval-input", train.evaluation_inputs, "An input for those")
          ->type_name("NAME=FILE")
          ->allow_extra_args(false)
          ->needs(labels);
  labels->needs(inputs);
  command.add_option("--eval-every", train.evaluate_every, "Evaluate every N steps too")
      ->check(StepCount())
      ->needs(labels);
}

void AddOptimizerFlags(CLI::App& command, TrainOptions& train, Raw& raw) {
  const auto number = [&](const char* flag, double& value, const char* description) {
    command.add_option(flag, value, description)->capture_default_str()->check(NumberFrom(0));
  };
  command.add_option("--optimizer", raw.optimizer, "How the weights are updated")
      ->capture_default_str()
      ->check(CLI::IsMember({"adamw", "sgd"}));
  number("--lr", train.learning_rate, "The learning rate, at the top of its schedule");
  command.add_option("--schedule", train.schedule, "How it falls after the warm-up")
      ->capture_default_str()
      ->check(CLI::IsMember({"constant", "linear", "cosine"}));
  command.add_option("--warmup-steps", train.warmup_steps, "It rises over so many steps")
      ->check(CLI::Range(std::int64_t{0}, std::int64_t{1} << 40));
  number("--weight-decay", train.optimizer.weight_decay, "For weights with two axes or more");
  number("--momentum", train.optimizer.momentum, "For sgd");
  number("--clip-norm", train.optimizer.max_gradient_norm,
         "The gradients' largest norm; 0 for any");
  command.add_option("--accumulate", train.optimizer.accumulation_steps, "Update every N steps")
      ->check(StepCount());
}

void AddTrainCommand(CLI::App& app, Options& options, Raw& raw) {
  CLI::App& command =
      AddModelCommand(app, "train", "Fine-tune a model for inference on labels", options, raw);
  TrainOptions& train = options.train;
  AddObjectiveFlags(command, train);
  AddOptimizerFlags(command, train, raw);
  command
      .add_option("--batch-size", train.batch_size, "Rows in a step (default: the model's, or all)")
      ->check(StepCount());
  command.add_flag("--shuffle", train.shuffles, "Take the rows of each pass in another order");
  command.add_option("--output", train.output_file, "Write the trained model")->type_name("FILE");
  AddRunFlags(command, options, raw);
  command.add_option("--epochs", train.epochs, "Passes over the data")
      ->check(CLI::Range(1, 1 << 20))
      ->excludes("--steps");
  AddTrainingFlags(command, options);
  AddRankFlags(command, options, raw);
  for (const char* const flag : {"--inputs", "--random-inputs", "--state", "--json", "--output-dir",
                                 "--output-format", "--allocation-trace"})
    command.remove_option(command.get_option(flag));
}

void AddPlanFlags(CLI::App& command, Options& options, Raw& raw) {
  command.get_option("model")->description("An ONNX file, or a CSV file of id,lower,upper,size");
  command.add_option("--capacity", raw.capacity, "Search until the arena fits in this")
      ->type_name("SIZE");
  command
      .add_option("--time-limit", options.time_limit_seconds,
                  "How long to search; 0 keeps the first placement")
      ->type_name("SECONDS")
      ->check(NumberFrom(0));
  command.add_option("--output", options.plan_file, "Write the buffers as CSV, with their offsets")
      ->type_name("FILE");
  AddHtmlFlag(command, options);
  AddJsonFlag(command, options);
}

Result<std::optional<Bytes>> ParseSize(const char* flag, const std::optional<std::string>& text) {
  if (!text || text->empty()) return std::nullopt;
  const Result<Bytes> size = Bytes::Parse(*text);
  GR_TRY(size.status().In(flag));
  return *size;
}

}  // namespace

Result<std::optional<Options>> ParseCommandLine(int argc, const char* const* argv) {
  Options options;
  Raw raw;
  CLI::App app("Runs ONNX models on the Greenroom engine.", "greenroom");
  app.footer("Exit status: 0 done, 1 a run or check failed, 2 bad input or usage, 3 does not fit.");
  app.set_version_flag("--version", Format("greenroom {}", static_cast<const char*>(kVersion)));
  app.require_subcommand(0, 1);
  CLI::App& run = AddModelCommand(app, "run", "Run or train a model, and show or save its outputs",
                                  options, raw);
  AddRunFlags(run, options, raw);
  AddTrainingFlags(run, options);
  AddRankFlags(run, options, raw);
  AddTrainCommand(app, options, raw);
  AddRunFlags(AddModelCommand(app, "bench", "Warm up, then time steps", options, raw), options,
              raw);
  AddModelCommand(app, "compile", "Save a model with its options and packed weights", options, raw)
      .add_option("--output", options.executable_file, "The executable, for --map-weights")
      ->type_name("FILE")
      ->required();
  CLI::App& inspect = AddModelCommand(
      app, "inspect", "Show a model's stages, kernels, actors and memory", options, raw);
  inspect.add_option("--dot", options.dot_file, "Write the kernel graph for Graphviz")
      ->type_name("FILE");
  AddHtmlFlag(inspect, options);
  AddShardFlags(inspect,
                inspect
                    .add_option("--ranks", options.planned_ranks,
                                "Show the first of so many data-parallel ranks")
                    ->type_name("N")
                    ->check(CLI::Range(1, 1 << 20)),
                options, raw);
  AddPlanFlags(
      AddModelCommand(app, "plan", "Place the buffers of a model or a CSV file", options, raw),
      options, raw);
  CLI::App& sweep =
      AddModelCommand(app, "sweep", "Time a step at budgets down to the smallest", options, raw);
  sweep.remove_option(sweep.get_option("--memory-budget"));
  sweep.add_option("--steps", raw.steps, "How many steps at each")->check(StepCount());
  sweep.add_option("--svg", options.svg_file, "Plot time against budget")->type_name("FILE");
  AddJsonFlag(sweep, options);
  CLI::App& replay = *app.add_subcommand("replay", "Replay an allocation trace through the pool");
  replay
      .add_option("trace", options.allocation_trace_file,
                  "From --allocation-trace, or from PyTorch's profiler")
      ->required();
  AddDeviceFlags(replay, options, raw);
  AddJsonFlag(replay, options);
  CLI::App& check =
      *app.add_subcommand("check", "Run ONNX test folders against their expected outputs");
  check.add_option("folders", options.folders, "Test folders, or folders of them")->required();
  check.add_option("--rtol", options.rtol, "Relative tolerance")
      ->capture_default_str()
      ->check(NumberFrom(0));
  check.add_option("--atol", options.atol, "Absolute tolerance")
      ->capture_default_str()
      ->check(NumberFrom(0));
  AddEngineFlags(check, options, raw);
  app.add_subcommand("devices", "List the devices that this build can use");
  app.add_subcommand("ops", "List the ops that this build can run");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    // CLI11 starts some messages with the program's name, which Remark adds to all.
    std::string_view message = error.what();
    if (const std::string prefix = app.get_name() + ": "; message.starts_with(prefix))
      message.remove_prefix(prefix.size());
    return InvalidArgument("{} (see --help)", Printable(message));
  }
  if (app.get_subcommands().empty())
    return InvalidArgument("a command is required\n\n{}", app.help());

  options.command = app.get_subcommands().front()->get_name();
  // The session copies its shards, and so never touches the rest of the file.
  options.map_weights |= options.compile.shard_weights;
  options.compile.fusion = !raw.no_fusion;
  options.compile.record_trace = !options.trace_file.empty();
  if (raw.granularity == "kernel") options.compile.granularity = Granularity::kKernel;
  if (raw.optimizer == "sgd") options.train.optimizer.kind = Optimizer::Kind::kSgd;
  if (raw.optimizer != "sgd" && options.train.optimizer.momentum > 0)
    return InvalidArgument("--momentum needs --optimizer sgd");
  if (raw.verbose) options.engine.log_level = LogLevel::kDebug;
  if (raw.steps > 0) options.steps = raw.steps;
  if (raw.timeout > 0) options.timeout_seconds = raw.timeout;
  GR_ASSIGN(const std::optional<Bytes> budget, ParseSize("--memory-budget", raw.budget));
  options.engine.memory_budget = budget.value_or(Bytes::Unlimited());
  GR_ASSIGN(const std::optional<Bytes> bucket, ParseSize("--bucket-size", raw.bucket_size));
  options.compile.bucket_size = bucket.value_or(options.compile.bucket_size);
  GR_ASSIGN(options.capacity, ParseSize("--capacity", raw.capacity));
  return options;
}

}  // namespace greenroom::runner
