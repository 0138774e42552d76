#include "graph/flow/check_steps.h"

#include <algorithm>

#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

using Kind = BlockStep::Kind;

// Its type is that of `otherwise`.
Status Default(Node& node, const std::string& name, const Attribute& otherwise) {
  const Attribute& value = node.attributes.try_emplace(name, otherwise).first->second;
  GR_REQUIRE(value.index() == otherwise.index(), "the attribute {} has the wrong type",
             Quoted(name));
  return {};
}

Status DefaultList(Node& node, const std::string& name, size_t length) {
  GR_TRY(Default(node, name, Dims(length)));
  GR_REQUIRE(node.Ints(name).size() == length, "{} has {} entries, and {} are needed", name,
             node.Ints(name).size(), length);
  return {};
}

Status RequireInputsFrom(const BlockStep& step, size_t first) {
  for (size_t i = first; i < step.own_inputs(); ++i)
    GR_REQUIRE(step.inputs[i].present(), "input {} is missing", i);
  return {};
}

Status RequireBodyInputs(const BlockStep::Body& body, size_t count) {
  const size_t declared = body.block->inputs.size() - body.captures;
  GR_REQUIRE(declared == count, "its subgraph has {} inputs, and needs {}", declared, count);
  return {};
}

Status SetOutputs(BlockStep& step, size_t count) {
  GR_REQUIRE(step.outputs.size() <= count, "it has {} outputs, and there are {} results",
             step.outputs.size(), count);
  step.outputs.resize(count);
  return {};
}

Status CheckIf(BlockStep& step) {
  for (const BlockStep::Body& body : step.bodies) GR_TRY(RequireBodyInputs(body, 0));
  const size_t count = step.bodies[0].block->outputs.size();
  GR_REQUIRE(step.bodies[1].block->outputs.size() == count, "its branches give {} and {} outputs",
             count, step.bodies[1].block->outputs.size());
  return SetOutputs(step, count);
}

Status CheckLoop(BlockStep& step) {
  GR_REQUIRE(step.own_inputs() >= 2, "it needs at least 2 inputs");
  GR_TRY(RequireInputsFrom(step, 2));
  GR_TRY(RequireBodyInputs(step.bodies[0], step.own_inputs()));
  const size_t results = step.bodies[0].block->outputs.size();
  GR_REQUIRE(results + 1 >= step.own_inputs(),
             "its body gives {} outputs, and needs a condition and {} carried values", results,
             step.own_inputs() - 2);
  return SetOutputs(step, results - 1);
}

Status CheckScan(BlockStep& step) {
  Node& node = step.node;
  const size_t skipped = node.opset < 9 ? 1 : 0;  // sequence_lens
  GR_REQUIRE(step.own_inputs() > skipped, "it has nothing to scan");
  const size_t inputs = step.own_inputs() - skipped;
  GR_TRY(RequireInputsFrom(step, skipped));
  GR_TRY(RequireBodyInputs(step.bodies[0], inputs));
  GR_TRY(Default(node, "num_scan_inputs", std::int64_t{0}));
  const auto scanned = static_cast<size_t>(node.Int("num_scan_inputs"));
  GR_REQUIRE(scanned >= 1 && scanned <= inputs, "num_scan_inputs is {}, and it has {} inputs",
             node.Int("num_scan_inputs"), inputs);
  const size_t results = step.bodies[0].block->outputs.size();
  GR_REQUIRE(results >= inputs - scanned, "its body gives {} outputs for {} states", results,
             inputs - scanned);
  if (const auto old = node.attributes.find("directions"); old != node.attributes.end())
    node.attributes["scan_input_directions"] = old->second;
  for (const char* const name : {"scan_input_axes", "scan_input_directions"})
    GR_TRY(DefaultList(node, name, scanned));
  for (const char* const name : {"scan_output_axes", "scan_output_directions"})
    GR_TRY(DefaultList(node, name, results - (inputs - scanned)));
  return SetOutputs(step, results);
}

Status CheckValueOp(BlockStep& step) {
  if (step.node.def->max_inputs == OpDef::kMany) GR_TRY(RequireInputsFrom(step, 0));
  GR_TRY(Default(step.node, "axis", std::int64_t{0}));
  GR_TRY(Default(step.node, "new_axis", std::int64_t{0}));
  GR_TRY(Default(step.node, "keepdims", std::int64_t{1}));
  return SetOutputs(step, 1);
}

}  // namespace

Status CheckStep(BlockStep& step) {
  const size_t bodies = step.kind == Kind::kIf ? 2 : 1;
  GR_REQUIRE(step.kind == Kind::kValueOp || step.bodies.size() == bodies,
             "it needs {} subgraphs, and has {}", bodies, step.bodies.size());
  const OpDef& def = *step.node.def;
  GR_REQUIRE(step.own_inputs() <= def.max_inputs, "it has {} inputs and takes at most {}",
             step.own_inputs(), def.max_inputs);
  for (size_t i = 0; i < def.required_inputs; ++i)
    GR_REQUIRE(i < step.own_inputs() && step.inputs[i].present(), "input {} is missing", i);
  if (step.kind == Kind::kIf) return CheckIf(step);
  if (step.kind == Kind::kLoop) return CheckLoop(step);
  if (step.kind == Kind::kScan) return CheckScan(step);
  if (step.kind == Kind::kValueOp) return CheckValueOp(step);
  GR_TRY(RequireInputsFrom(step, 0));
  GR_TRY(RequireBodyInputs(step.bodies[0], step.own_inputs()));
  return SetOutputs(step, step.bodies[0].block->outputs.size());
}

}  // namespace greenroom
