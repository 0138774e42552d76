#include "actors/flow/control_actors.h"

#include <limits>

#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

// The branch that is not taken is not even compiled.
class IfActor final : public ControlActor {
 public:
  using ControlActor::ControlActor;

 private:
  Status Begin(FlowValues inputs) override {
    const Result<bool> condition = AsCondition(inputs[0]);
    if (condition.ok()) ChooseBody(*condition ? 0 : 1);
    return condition.status().In("the condition");
  }
  Result<std::optional<FlowValues>> Next() override {
    return iteration() == 0 ? std::optional(FlowValues()) : std::nullopt;
  }
  Status Collect(FlowValues results) override {
    results_ = std::move(results);
    return {};
  }
  Result<FlowValues> End() override { return std::move(results_); }
  void Reset() override { results_.clear(); }

  FlowValues results_;
};

// It holds the carried values of one iteration, and what it has to stack.
class LoopActor final : public ControlActor {
 public:
  using ControlActor::ControlActor;

 private:
  Status Begin(FlowValues inputs) override {
    trips_ = std::numeric_limits<std::int64_t>::max();
    if (statement().inputs[0].present()) {
      const Result<std::int64_t> trips = AsInteger(inputs[0]);
      GR_TRY(trips.status().In("the trip count"));
      trips_ = std::max<std::int64_t>(*trips, 0);
    }
    goes_on_ = true;
    if (statement().inputs[1].present()) GR_TRY(ReadCondition(inputs[1]));
    carried_.assign(std::make_move_iterator(inputs.begin() + 2),
                    std::make_move_iterator(inputs.end()));
    stacks_.assign(statement().outputs.size() - carried_.size(),
                   TensorStack(flow().host, 0, trips_));
    return {};
  }

  Result<std::optional<FlowValues>> Next() override {
    if (!goes_on_ || iteration() >= trips_) return std::nullopt;
    FlowValues arguments;
    arguments.reserve(body().inputs.size());
    arguments.emplace_back(
        AsDeclared(0, DType::kInt64, std::make_shared<std::int64_t>(iteration())));
    arguments.emplace_back(AsDeclared(1, DType::kBool, std::make_shared<std::uint8_t>(1)));
    for (FlowValue& value : carried_) arguments.push_back(std::move(value));
    return std::optional(std::move(arguments));
  }

  // As in ONNX Runtime, the body's condition counts even if the node has none.
  Status Collect(FlowValues results) override {
    GR_TRY(ReadCondition(results[0]));
    for (size_t i = 0; i < carried_.size(); ++i) carried_[i] = std::move(results[1 + i]);
    for (size_t i = 0; i < stacks_.size(); ++i) {
      if (!statement().outputs[carried_.size() + i].valid()) continue;
      const Result<Tensor> item = AsTensor(std::move(results[1 + carried_.size() + i]));
      const Status pushed = item.ok() ? stacks_[i].Push(*item) : item.status();
      if (!pushed.ok()) return pushed.In(Format("scan output {}", i));
    }
    return {};
  }

  Result<FlowValues> End() override {
    FlowValues results = std::move(carried_);
    for (TensorStack& stack : stacks_) {
      GR_ASSIGN(Tensor stacked, std::move(stack).Take(body().output_specs[1 + results.size()]));
      results.emplace_back(std::move(stacked));
    }
    return results;
  }

  void Reset() override {
    carried_.clear();
    stacks_.clear();
  }

  Status ReadCondition(const FlowValue& value) {
    const Result<bool> condition = AsCondition(value);
    goes_on_ = condition.ok() && *condition;
    return condition.status().In("the condition");
  }

  // A body takes its two counters as scalars or as vectors of one.
  Tensor AsDeclared(size_t input, DType dtype, std::shared_ptr<void> element) const {
    const bool is_vector = body().input_specs[input].dims.size() == 1;
    return {dtype, is_vector ? Layout::Dense({1}) : Layout(), std::move(element)};
  }

  std::int64_t trips_ = 0;
  bool goes_on_ = false;
  FlowValues carried_;
  std::vector<TensorStack> stacks_;
};

class SequenceMapActor final : public ControlActor {
 public:
  using ControlActor::ControlActor;

 private:
  Status Begin(FlowValues inputs) override {
    inputs_ = std::move(inputs);
    const Result<SharedSequence> first = AsSequence(inputs_[0]);
    GR_TRY(first.status().In("input 0"));
    length_ = std::ssize(**first);
    for (const FlowValue& input : inputs_) {
      const auto* const sequence = std::get_if<SharedSequence>(&input);
      GR_REQUIRE(sequence == nullptr || std::ssize(**sequence) == length_,
                 "its sequences have {} and {} tensors", length_, (*sequence)->size());
    }
    while (outputs_.size() < statement().outputs.size())
      outputs_.push_back(std::make_shared<Sequence>());
    return {};
  }

  Result<std::optional<FlowValues>> Next() override {
    if (iteration() == length_) return std::nullopt;
    FlowValues arguments;
    arguments.reserve(body().inputs.size());
    for (const FlowValue& input : inputs_) {
      const auto* const sequence = std::get_if<SharedSequence>(&input);
      arguments.push_back(sequence != nullptr ? (**sequence)[iteration()] : input);
    }
    return std::optional(std::move(arguments));
  }

  Status Collect(FlowValues results) override {
    for (size_t i = 0; i < results.size(); ++i) {
      Result<Tensor> item = AsTensor(std::move(results[i]));
      const Status added =
          item.ok() ? Insert(*outputs_[i], outputs_[i]->size(), *std::move(item)) : item.status();
      if (!added.ok()) return added.In(Format("output {}", i));
    }
    return {};
  }

  Result<FlowValues> End() override { return FlowValues(outputs_.begin(), outputs_.end()); }

  void Reset() override {
    inputs_.clear();
    outputs_.clear();
  }

  FlowValues inputs_;
  std::int64_t length_ = 0;
  std::vector<SharedSequence> outputs_;
};

}  // namespace

Status ControlActor::OnCall() {
  FlowValues inputs = std::move(values);
  const auto own = static_cast<std::ptrdiff_t>(statement_->own_inputs());
  FlowValues outer(std::make_move_iterator(inputs.begin() + own),
                   std::make_move_iterator(inputs.end()));
  inputs.resize(own);
  body_ = 0;
  iteration_ = 0;
  GR_TRY(Begin(std::move(inputs)));
  const Statement::Body& chosen = statement_->bodies[body_];
  for (size_t i = 0; i < chosen.captures; ++i)
    captures_.push_back(std::move(outer[chosen.first_capture - own + i]));
  outer.clear();
  return Continue();
}

Status ControlActor::OnReturn() {
  GR_TRY(Collect(std::move(child_->values)));
  ++iteration_;
  return Continue();
}

Status ControlActor::Continue() {
  GR_ASSIGN(std::optional<FlowValues> arguments, Next());
  iterating_ = arguments && statement_->kind != Statement::Kind::kIf;
  if (!arguments) {
    GR_ASSIGN(FlowValues results, End());
    return Answer(std::move(results));
  }
  arguments->insert(arguments->end(), captures_.begin(), captures_.end());
  if (!iterating_) captures_.clear();
  if (child_ == nullptr) child_ = flow().Spawn<BlockActor>();
  child_->Assign(body());
  Call(*child_, *std::move(arguments));
  return {};
}

void ControlActor::Clear() {
  Reset();
  iterating_ = false;
  captures_.clear();
  if (child_ != nullptr) child_->values.clear();
}

std::string ControlActor::Describe() const {
  return statement_->node.Describe() + (iterating_ ? Format(", iteration {}", iteration_) : "");
}

ControlActor* SpawnControlActor(Flow& flow, Statement::Kind kind) {
  if (kind == Statement::Kind::kIf) return flow.Spawn<IfActor>();
  if (kind == Statement::Kind::kLoop) return flow.Spawn<LoopActor>();
  if (kind == Statement::Kind::kScan) return SpawnScanActor(flow);
  return flow.Spawn<SequenceMapActor>();
}

}  // namespace greenroom
