#include "session/session.h"

#include "base/errors.h"
#include "session/state.h"

namespace greenroom {
namespace {

std::vector<TensorInfo> Infos(const std::vector<Program::Port>& ports) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (const Program::Port& port : ports) infos.push_back({port.name, port.type});
  return infos;
}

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

std::vector<TensorInfo> Session::inputs() const {
  return Infos(state_->executor->program().inputs);
}
std::vector<TensorInfo> Session::outputs() const {
  return Infos(state_->executor->program().outputs);
}
std::vector<TensorInfo> Session::variables() const {
  return Infos(state_->executor->program().variables);
}

Result<std::vector<Tensor>> Session::Run(std::vector<Tensor> inputs, RunOptions options) {
  GR_TRY(state_->engine->DrainOps());
  const auto run = std::make_shared<greenroom::Run>(std::move(inputs), nullptr, std::move(options));
  // Submitted from inside the pool, so that the first message wakes no other thread.
  Await(*state_->engine->runtime.workers(), *run, [&] { state_->executor->Submit(run); });
  GR_TRY(run->outcome);
  return std::move(run->outputs);
}

RunHandle Session::RunAsync(std::vector<Tensor> inputs, RunOptions options) {
  return Submit(std::make_shared<greenroom::Run>(std::move(inputs), nullptr, std::move(options)));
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
  if (!engine.witness.forked()) state_->executor->Submit(run);
  return {engine.witness, std::move(run), engine.runtime.workers()};
}

Result<Tensor> Session::ReadVariable(const std::string& name) {
  GR_TRY(state_->engine->DrainOps());
  return CatchExceptions([&] { return state_->executor->variables().Read(name); });
}

Status Session::WriteVariable(const std::string& name, const Tensor& value) {
  GR_TRY(state_->engine->DrainOps());
  return CatchExceptions([&] { return state_->executor->variables().Write(name, value); });
}

Result<Tensor> Session::ViewVariable(const std::string& name) {
  GR_TRY(state_->engine->DrainOps());
  return CatchExceptions([&] { return state_->executor->variables().View(name); });
}

Result<Session> Session::AddGraph(const Model& model, const CompileOptions& options) {
  return State::Compile(state_->engine, state_->executor->family(), model, options);
}

const CompileReport& Session::report() const { return state_->report; }

SessionStats Session::stats() const {
  const Program& program = state_->executor->program();
  const MemoryStats memory = state_->engine->witness.forked()
                                 ? MemoryStats()
                                 : program.devices.front()->allocator()->stats();
  SessionStats stats{.kernels = program.launches.size(),
                     .actors = program.actor_count(),
                     .peak_bytes = memory.peak_in_use,
                     .transient_bytes = memory.peak_transient,
                     .planned_bytes = state_->report.memory.front().peak(),
                     .planned_slowdown = state_->report.slowdown};
  for (const CompileReport::Stage& stage : state_->report.stages)
    stats.compile_ms += stage.milliseconds;
  return stats;
}

std::string Session::Describe() const {
  return DescribeAsText(state_->executor->program(), state_->report);
}

std::string Session::DescribeAsDot() const {
  return greenroom::DescribeAsDot(state_->executor->program());
}

Result<std::string> Session::TraceJson() const {
  const Trace* const trace = state_->executor->trace();
  if (trace == nullptr) return InvalidArgument("the session was compiled without record_trace");
  return state_->engine->Guarded(
      [&]() -> Result<std::string> { return trace->ToJson(state_->executor->program()); });
}

}  // namespace greenroom
