// The executable of a model with state. An actor takes its runs in turn, and makes each step a run
// of the executable within, which has the state as inputs and outputs.

#include <algorithm>
#include <deque>
#include <mutex>

#include "actors/flow/state_store.h"
#include "actors/run/bindings.h"
#include "graph/ir/op_context.h"
#include "session/executable/executable.h"
#include "session/output_specs.h"

namespace greenroom {
namespace {

// The runs that have been submitted and have not ended. The first may be under way.
struct Turns {
  std::mutex mutex;
  std::deque<std::shared_ptr<Run>> runs;
};

class StateActor final : public Actor {
 public:
  StateActor(ActorRuntime& runtime, Executable& inner, StateStore& state, Turns& turns,
             const ActorRef& self)
      : runtime_(runtime), inner_(inner), state_(state), turns_(turns), self_(self) {}

  void Receive(const Message& message) override {
    if (message.kind == Message::Kind::kCompleted) {
      const std::shared_ptr<Run> step = std::move(step_);
      run_->Fail(step->outcome);
      if (!run_->failed()) run_->Fail(CatchExceptions([&] { return EndStep(*step); }));
      if (!run_->failed() && ++run_->steps_done < run_->options.steps.value_or(1))
        return BeginStep();
      End(std::exchange(run_, nullptr));
    }
    if (step_ != nullptr && run_->failed()) step_->Abort(run_->status());
    while (const std::shared_ptr<Run> failed = FirstWaiting(/*failed=*/true)) End(failed);
    const std::shared_ptr<Run> next = run_ == nullptr ? FirstWaiting(/*failed=*/false) : nullptr;
    if (next == nullptr) return;
    // The message may be another caller's, who must not do this run's work.
    if (!std::exchange(asked_, true) || message.kind != Message::Kind::kStart)
      return self_.Send({Message::Kind::kStart}, next->owner);
    asked_ = false;
    run_ = next;
    BeginStep();
  }

 private:
  std::shared_ptr<Run> FirstWaiting(bool failed) {
    const std::scoped_lock lock(turns_.mutex);
    const auto found = std::ranges::find_if(
        turns_.runs, [&](const auto& run) { return run != run_ && (!failed || run->failed()); });
    return found == turns_.runs.end() ? nullptr : *found;
  }

  void BeginStep() {
    step_ = std::make_shared<Run>(run_->inputs, nullptr, RunOptions());
    step_->values = run_->values;
    step_->owner = run_->owner;
    step_->on_done = [self = self_, owner = run_->owner] {
      self.Send({Message::Kind::kCompleted}, owner);
    };
    const Result<std::uint64_t> epoch = CatchExceptions([&] { return state_.Feed(*step_); });
    if (!epoch.ok()) {
      step_->Fail(epoch.status());
      return Publish(runtime_, *step_);
    }
    epoch_ = *epoch;
    inner_.Submit(step_);
  }

  // The state changes only once nothing else can fail the step.
  Status EndStep(Run& step) {
    const bool is_last = run_->steps_done + 1 == run_->options.steps.value_or(1);
    run_->outputs = step.outputs;
    state_.DropOutputs(run_->outputs);
    if (!run_->options.outputs.empty()) {
      GR_TRY(Deliver(run_->outputs, run_->options.outputs));
      run_->outputs = run_->options.outputs;
    }
    if (run_->options.on_step) GR_TRY(run_->options.on_step(run_->steps_done, run_->outputs));
    state_.Keep(step, epoch_, run_->BeginUpdates());
    if (!is_last) run_->EndUpdates(/*more_steps=*/true);
    if (is_last) results_ = std::move(step.values);
    return {};
  }

  void End(const std::shared_ptr<Run>& run) {
    run->Detach();
    run->values = std::exchange(results_, std::nullopt);
    {
      const std::scoped_lock lock(turns_.mutex);
      std::erase(turns_.runs, run);
    }
    Publish(runtime_, *run);
  }

  ActorRuntime& runtime_;
  Executable& inner_;
  StateStore& state_;
  Turns& turns_;
  const ActorRef& self_;
  std::shared_ptr<Run> run_;
  std::shared_ptr<Run> step_;
  std::optional<std::vector<RunValue>> results_;
  std::uint64_t epoch_ = 0;
  bool asked_ = false;  // It has sent itself a message for the next run.
};

class StatefulExecutable final : public Executable {
 public:
  StatefulExecutable(const ProgramContext& context, std::unique_ptr<Executable> inner,
                     std::vector<StateLink> links, std::vector<InputSpec> inputs)
      : runtime_(context.engine->runtime),
        inner_(std::move(inner)),
        state_(std::move(links), std::move(inputs), context.devices.back()->allocator()) {
    ports_ = inner_->ports();
    state_.DropInputs(ports_.inputs);
    state_.DropInputs(ports_.decide_shapes);
    state_.DropOutputs(ports_.outputs);
    actor_ = runtime_.system().Spawn(
        std::make_unique<StateActor>(runtime_, *inner_, state_, turns_, actor_), &actor_turns_);
  }
  StatefulExecutable(const StatefulExecutable&) = delete;
  StatefulExecutable& operator=(const StatefulExecutable&) = delete;
  ~StatefulExecutable() override {
    std::unique_lock lock(turns_.mutex);
    const std::deque<std::shared_ptr<Run>> runs = turns_.runs;
    lock.unlock();
    for (const auto& run : runs) run->Abort({StatusCode::kCancelled, "the session was destroyed"});
    for (const auto& run : runs) Await(*runtime_.workers(), *run, [] {});
    runtime_.workers()->Drain(actor_turns_);
  }

  void Submit(const std::shared_ptr<Run>& run) override {
    run->Attach([this] { actor_.Send({}); });
    run->Fail(CatchExceptions([&]() -> Status {
      if (run->queue != nullptr || UsesInterop(run->options.interop))
        return Unsupported("a session with state takes neither a queue nor device memory");
      GR_TRY(CheckRunOptions(run->options));
      Watch(runtime_, run);
      return {};
    }));
    {
      const std::scoped_lock lock(turns_.mutex);
      turns_.runs.push_back(run);
    }
    actor_.Send({}, run->owner);
  }

  Status Prepare(const std::vector<Tensor>& inputs) override {
    Run run(inputs, nullptr, {});
    GR_TRY(state_.Feed(run).status());
    return inner_->Prepare(run.inputs);
  }
  void ResetState() override { state_.Reset(); }
  void Trim() override { inner_->Trim(); }
  size_t compilations() const override { return inner_->compilations(); }
  PlannedPrograms Latest() const override { return inner_->Latest(); }
  PlannedPrograms All() const override { return inner_->All(); }
  std::string Describe() const override { return inner_->Describe(); }

 private:
  ActorRuntime& runtime_;
  const std::unique_ptr<Executable> inner_;
  StateStore state_;
  Turns turns_;
  std::atomic<int> actor_turns_ = 0;
  ActorRef actor_;
};

// An axis of a cache that neither grows nor is named by another input, such as the heads' depth,
// has the size that the model gives its output when the cache is empty.
void InferCacheShapes(const Model& model, const std::vector<StateLink>& links,
                      std::vector<InputSpec>& inputs, const CompileOptions& options) {
  std::set<std::string> named;
  std::vector<InputSpec> trial = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::ranges::count(links, i, &StateLink::input) == 0)
      named.insert(inputs[i].dim_names.begin(), inputs[i].dim_names.end());
  }
  named.erase("");
  std::vector<std::pair<const StateLink*, size_t>> unknown;
  for (const StateLink& link : links) {
    InputSpec& spec = trial[link.input];
    for (size_t axis = 0; axis < spec.dims.size(); ++axis) {
      if (spec.dims[axis] != InputSpec::kUnknown ||
          (axis != link.growing_axis && !spec.dim_names.empty() &&
           named.contains(spec.dim_names[axis])))
        continue;
      spec.dims[axis] = 0;
      // The first axis is the batch, which the trial has made up.
      if (link.growing_axis && axis != link.growing_axis && axis > 0)
        unknown.emplace_back(&link, axis);
    }
  }
  if (unknown.empty()) return;
  const Result<Model> fresh = Model::FromGraph(WithoutPasts(model.graph(), links));
  if (!fresh.ok()) return;
  const Result<std::vector<TensorType>> types =
      OutputTypesAt(*fresh, trial, options.constant_inputs, 1);
  for (size_t i = 0; types.ok() && i < unknown.size(); ++i) {
    const auto [link, axis] = unknown[i];
    const Dims& dims = (*types)[link->output].dims;
    if (axis < dims.size()) inputs[link->input].dims[axis] = dims[axis];
  }
}

}  // namespace

Result<std::unique_ptr<Executable>> MakeStatefulExecutable(ProgramContext context, Model model) {
  CompileOptions& options = context.options;
  const std::map<std::string, std::string> names = std::exchange(options.state, {});
  for (const auto& [output, input] : names) {
    GR_REQUIRE(!options.donated_inputs.contains(input) && !options.constant_inputs.contains(input),
               "input {} is state, and can be neither donated nor a constant", Quoted(input));
  }
  GR_ASSIGN(
      std::vector<InputSpec> inputs,
      NarrowInputs(model.inputs(), {options.dims, options.input_shapes, options.constant_inputs}));
  GR_ASSIGN(std::vector<StateLink> links, LinkState(model.graph(), inputs, names));
  InferCacheShapes(model, links, inputs, options);
  Graph graph = Model(std::move(model)).graph();
  for (const StateLink& link : links) {
    const InputSpec& spec = inputs[link.input];
    graph.input_specs[link.input].dims = spec.dims;
    options.input_shapes.erase(spec.name);
    options.dynamic_shapes |= std::ranges::count(spec.dims, InputSpec::kUnknown) > 0;
  }
  PutGrowingAxesFirst(graph, links);
  // From here on, inputs are counted as a run gives them.
  std::vector<InputSpec> given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (options.constant_inputs.contains(inputs[i].name)) continue;
    const auto link = std::ranges::find(links, i, &StateLink::input);
    if (link != links.end()) link->input = given.size();
    given.push_back(link != links.end() ? graph.input_specs[i] : inputs[i]);
  }
  GR_ASSIGN(Model rewritten, Model::FromGraph(std::move(graph)));
  GR_ASSIGN(std::unique_ptr<Executable> inner, Executable::Create(context, std::move(rewritten)));
  return std::make_unique<StatefulExecutable>(context, std::move(inner), std::move(links),
                                              std::move(given));
}

}  // namespace greenroom
