#include "graph/flow/check_statements.h"

#include <algorithm>

#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

using Kind = Statement::Kind;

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

Status RequireInputsFrom(const Statement& statement, size_t first) {
  for (size_t i = first; i < statement.own_inputs(); ++i)
    GR_REQUIRE(statement.inputs[i].present(), "input {} is missing", i);
  return {};
}

Status RequireBodyInputs(const Statement::Body& body, size_t count) {
  const size_t declared = body.block->inputs.size() - body.captures;
  GR_REQUIRE(declared == count, "its subgraph has {} inputs, and needs {}", declared, count);
  return {};
}

Status SetOutputs(Statement& statement, size_t count) {
  GR_REQUIRE(statement.outputs.size() <= count, "it has {} outputs, and there are {} results",
             statement.outputs.size(), count);
  statement.outputs.resize(count);
  return {};
}

Status CheckIf(Statement& statement) {
  for (const Statement::Body& body : statement.bodies) GR_TRY(RequireBodyInputs(body, 0));
  const size_t count = statement.bodies[0].block->outputs.size();
  GR_REQUIRE(statement.bodies[1].block->outputs.size() == count,
             "its branches give {} and {} outputs", count,
             statement.bodies[1].block->outputs.size());
  return SetOutputs(statement, count);
}

Status CheckLoop(Statement& statement) {
  GR_REQUIRE(statement.own_inputs() >= 2, "it needs at least 2 inputs");
  GR_TRY(RequireInputsFrom(statement, 2));
  GR_TRY(RequireBodyInputs(statement.bodies[0], statement.own_inputs()));
  const size_t results = statement.bodies[0].block->outputs.size();
  GR_REQUIRE(results + 1 >= statement.own_inputs(),
             "its body gives {} outputs, and needs a condition and {} carried values", results,
             statement.own_inputs() - 2);
  return SetOutputs(statement, results - 1);
}

Status CheckScan(Statement& statement) {
  Node& node = statement.node;
  const size_t skipped = node.opset < 9 ? 1 : 0;  // sequence_lens
  GR_REQUIRE(statement.own_inputs() > skipped, "it has nothing to scan");
  const size_t inputs = statement.own_inputs() - skipped;
  GR_TRY(RequireInputsFrom(statement, skipped));
  GR_TRY(RequireBodyInputs(statement.bodies[0], inputs));
  GR_TRY(Default(node, "num_scan_inputs", std::int64_t{0}));
  const auto scanned = static_cast<size_t>(node.Int("num_scan_inputs"));
  GR_REQUIRE(scanned >= 1 && scanned <= inputs, "num_scan_inputs is {}, and it has {} inputs",
             node.Int("num_scan_inputs"), inputs);
  const size_t results = statement.bodies[0].block->outputs.size();
  GR_REQUIRE(results >= inputs - scanned, "its body gives {} outputs for {} states", results,
             inputs - scanned);
  if (const auto old = node.attributes.find("directions"); old != node.attributes.end())
    node.attributes["scan_input_directions"] = old->second;
  for (const char* const name : {"scan_input_axes", "scan_input_directions"})
    GR_TRY(DefaultList(node, name, scanned));
  for (const char* const name : {"scan_output_axes", "scan_output_directions"})
    GR_TRY(DefaultList(node, name, results - (inputs - scanned)));
  return SetOutputs(statement, results);
}

Status CheckValueOp(Statement& statement) {
  if (statement.node.def->on_host) return SetOutputs(statement, statement.node.def->host_outputs);
  if (statement.node.def->max_inputs == OpDef::kMany) GR_TRY(RequireInputsFrom(statement, 0));
  GR_TRY(Default(statement.node, "axis", std::int64_t{0}));
  GR_TRY(Default(statement.node, "new_axis", std::int64_t{0}));
  GR_TRY(Default(statement.node, "keepdims", std::int64_t{1}));
  return SetOutputs(statement, 1);
}

}  // namespace

Status CheckStatement(Statement& statement) {
  const size_t bodies = statement.kind == Kind::kIf ? 2 : 1;
  GR_REQUIRE(statement.kind == Kind::kValueOp || statement.bodies.size() == bodies,
             "it needs {} subgraphs, and has {}", bodies, statement.bodies.size());
  const OpDef& def = *statement.node.def;
  GR_REQUIRE(statement.own_inputs() <= def.max_inputs, "it has {} inputs and takes at most {}",
             statement.own_inputs(), def.max_inputs);
  for (size_t i = 0; i < def.required_inputs; ++i)
    GR_REQUIRE(i < statement.own_inputs() && statement.inputs[i].present(), "input {} is missing",
               i);
  if (statement.kind == Kind::kIf) return CheckIf(statement);
  if (statement.kind == Kind::kLoop) return CheckLoop(statement);
  if (statement.kind == Kind::kScan) return CheckScan(statement);
  if (statement.kind == Kind::kValueOp) return CheckValueOp(statement);
  GR_TRY(RequireInputsFrom(statement, 0));
  GR_TRY(RequireBodyInputs(statement.bodies[0], statement.own_inputs()));
  return SetOutputs(statement, statement.bodies[0].block->outputs.size());
}

}  // namespace greenroom
