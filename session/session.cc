#include "session/session.h"

#include <malloc.h>

#include <set>

#include "base/errors.h"
#include "session/executable/executable.h"
#include "session/state.h"

namespace greenroom {
namespace {

std::shared_ptr<Run> RunOnValues(std::vector<RunValue> inputs, RunOptions options) {
  auto run = std::make_shared<Run>(std::vector<Tensor>(), nullptr, std::move(options));
  run->values.emplace().swap(inputs);
  return run;
}

std::vector<RunValue> OutputValues(const Run& run) {
  return run.values ? *run.values : std::vector<RunValue>(run.outputs.begin(), run.outputs.end());
}

void Count(const PlannedProgram& plan, SessionStats& stats) {
  const Program& program = plan.executor()->program();
  const CompileReport& report = *plan.report();
  stats.kernels += program.planned.launches.size();
  stats.actors += program.actor_count();
  stats.planned_bytes = std::max(stats.planned_bytes, report.memory.front().peak());
  stats.planned_slowdown = std::max(stats.planned_slowdown, report.slowdown);
  for (const CompileReport::Stage& stage : report.stages) stats.compile_ms += stage.milliseconds;
}

// Adds up blocks of one pool, each of them once.
class BlockCounter {
 public:
  Bytes Add(const std::shared_ptr<std::byte>& memory) {
    const std::optional<Block> block = BlockOf(memory);
    return block && counted_.insert(block->data).second ? block->size : Bytes();
  }

  Bytes Add(const PlannedPrograms& plans) {
    Bytes total;
    for (const auto& plan : plans) {
      for (const auto& memory : plan->executor()->program().devices.front()->held())
        total += Add(memory);
    }
    return total;
  }

 private:
  std::set<const std::byte*> counted_;
};

}  // namespace

RunHandle::RunHandle(ForkWitness witness, std::shared_ptr<Run> run,
                     std::shared_ptr<WorkerPool> workers)
    : witness_(witness),
      run_(KeptAfterFork(std::move(run))),
      workers_(KeptAfterFork(std::move(workers))) {}

bool RunHandle::done() const { return witness_.forked() || run_->done; }

Result<std::vector<Tensor>> RunHandle::Wait() const {
  GR_TRY(witness_.Check());
  Await(*workers_, *run_, [] {});
  GR_TRY(run_->outcome);
  return run_->outputs;
}

Result<std::vector<RunValue>> RunHandle::WaitForValues() const {
  GR_TRY(Wait().status());
  return OutputValues(*run_);
}

Status RunHandle::WaitUntilQueued() const {
  GR_TRY(witness_.Check());
  workers_->WorkUntil(run_->queued, run_.get(), [] {});
  return done() ? run_->outcome : Status();
}

void RunHandle::Cancel() const {
  if (!witness_.forked()) run_->Abort(Cancelled());
}

Session::Session(std::unique_ptr<State> state) : state_(state.release()) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<TensorInfo> Session::inputs() const { return state_->executable->ports().inputs; }
std::vector<TensorInfo> Session::outputs() const { return state_->executable->ports().outputs; }
std::vector<TensorInfo> Session::variables() const { return state_->executable->ports().variables; }

bool Session::is_dynamic() const { return !state_->executable->ports().are_fixed; }

bool Session::decides_shapes(size_t input) const {
  const std::vector<bool>& decide = state_->executable->ports().decide_shapes;
  return input < decide.size() && decide[input];
}

Result<std::vector<Tensor>> Session::Run(std::vector<Tensor> inputs, RunOptions options) {
  const auto run = std::make_shared<greenroom::Run>(std::move(inputs), nullptr, std::move(options));
  GR_TRY(state_->RunToEnd(run));
  return std::move(run->outputs);
}

RunHandle Session::RunAsync(std::vector<Tensor> inputs, RunOptions options) {
  return Submit(std::make_shared<greenroom::Run>(std::move(inputs), nullptr, std::move(options)));
}

Result<std::vector<RunValue>> Session::RunValues(std::vector<RunValue> inputs, RunOptions options) {
  const auto run = RunOnValues(std::move(inputs), std::move(options));
  GR_TRY(state_->RunToEnd(run));
  std::vector<RunValue> outputs = OutputValues(*run);
  // An actor may hold the run for a moment longer, and the next one may need this memory.
  run->outputs.clear();
  run->values.reset();
  return outputs;
}

RunHandle Session::RunValuesAsync(std::vector<RunValue> inputs, RunOptions options) {
  return Submit(RunOnValues(std::move(inputs), std::move(options)));
}

RunHandle Session::RunOnQueue(std::shared_ptr<InputQueue> queue, RunOptions options) {
  const bool has_queue = queue != nullptr;
  auto run =
      std::make_shared<greenroom::Run>(std::vector<Tensor>(), std::move(queue), std::move(options));
  if (!has_queue) run->Fail(InvalidArgument("the input queue is null"));
  return Submit(std::move(run));
}

RunHandle Session::Submit(std::shared_ptr<greenroom::Run> run) {
  EngineState& engine = *state_->engine;
  run->Fail(engine.DrainOps());
  if (!engine.witness.forked()) state_->executable->Submit(run);
  return {engine.witness, std::move(run), engine.runtime.workers()};
}

Result<Tensor> Session::ReadVariable(const std::string& name) {
  GR_TRY(state_->ReachVariables(&name));
  return CatchExceptions([&] { return state_->weights->variables.Read(name); });
}

Status Session::WriteVariable(const std::string& name, const Tensor& value) {
  GR_TRY(state_->ReachVariables(&name));
  return CatchExceptions([&] { return state_->weights->variables.Write(name, value); });
}

Result<Tensor> Session::ViewVariable(const std::string& name) {
  GR_TRY(state_->ReachVariables(&name));
  return CatchExceptions([&] { return state_->weights->variables.View(name); });
}

Result<Session> Session::AddGraph(const Model& model, const CompileOptions& options) {
  return State::Create(state_->engine, state_->weights, model, options);
}

const CompileReport& Session::report() const { return *state_->report; }

Status Session::Prepare(const std::vector<Tensor>& inputs) {
  return state_->engine->Guarded([&] { return state_->executable->Prepare(inputs); });
}

Status Session::ResetState() {
  return state_->engine->Guarded([&] {
    state_->executable->ResetState();
    return Status();
  });
}

Bytes Session::Trim() {
  Bytes released;
  if (state_->engine->witness.forked()) return released;
  state_->executable->Trim();
  for (const auto& pool : state_->pools) released += pool->Trim();
  malloc_trim(0);  // The programs themselves were on the heap.
  return released;
}

SessionStats Session::stats() const {
  const bool forked = state_->engine->witness.forked();
  const MemoryStats memory = forked ? MemoryStats() : state_->pools.front()->stats();
  SessionStats stats{.peak_bytes = memory.peak_in_use, .transient_bytes = memory.peak_transient};
  if (forked && is_dynamic()) return stats;  // Its lock may be held.
  stats.compilations = state_->executable->compilations();
  const PlannedPrograms latest = state_->executable->Latest();
  for (const auto& plan : latest) Count(*plan, stats);
  if (forked) return stats;
  BlockCounter blocks;
  stats.bytes_in_use = blocks.Add(latest);
  // Those of a dynamic session may have their memory before any program is compiled.
  for (const TensorInfo& port : state_->executable->ports().variables) {
    const auto variable = state_->weights->variables.Find(port.name);
    if (variable && variable->home->allocator() == state_->pools.front())
      stats.bytes_in_use += blocks.Add(variable->memory);
  }
  stats.bytes_cached = blocks.Add(state_->executable->All());
  return stats;
}

std::string Session::Describe() const {
  return state_->engine->witness.forked() && is_dynamic() ? "" : state_->executable->Describe();
}

std::string Session::DescribeAsDot() const {
  std::string graphs;
  if (state_->engine->witness.forked()) return graphs;
  for (const auto& plan : state_->executable->Latest())
    graphs += greenroom::DescribeAsDot(plan->executor()->program());
  return graphs;
}

Result<std::string> Session::TraceJson() const {
  if (!state_->options.record_trace)
    return InvalidArgument("the session was compiled without record_trace");
  return state_->engine->Guarded([&]() -> Result<std::string> {
    const PlannedPrograms plans = state_->executable->All();
    std::vector<std::pair<const Trace*, const Program*>> traces;
    traces.reserve(plans.size());
    for (const auto& plan : plans)
      traces.emplace_back(plan->executor()->trace(), &plan->executor()->program());
    return Trace::ToJson(traces);
  });
}

}  // namespace greenroom
