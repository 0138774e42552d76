// Small graphs whose results are known, for tests of the machinery around kernels.
#pragma once

#include <string>

#include "graph/graph_builder.h"
#include "session/session.h"
#include "tests/support/expect.h"

namespace greenroom::test {

// y = (length + 1) * x, by additions called add0, add1, ...
inline Model Chain(int length, std::int64_t elements) {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {elements});
  auto y = x;
  for (int i = 0; i < length; ++i) y = g.Op("Add", {y, x}, {}, "add" + std::to_string(i));
  g.Output("y", y);
  return Ok(g.Build());
}

// y = (3 * length + 6) * x, by three branches a, b and c that are each worth a thread when not
// fused.
inline constexpr std::int64_t kBranchElements = 16'384;
inline Model Branches(int length = 20) {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {kBranchElements});
  std::vector<GraphBuilder::Ref> ends;
  for (const std::string branch : {"a", "b", "c"}) {
    auto y = g.Op("Mul", {x, g.Constant(Tensor::Scalar(static_cast<double>(ends.size() + 1)))}, {},
                  branch);
    for (int i = 0; i < length; ++i) y = g.Op("Add", {y, x}, {}, branch + std::to_string(i));
    ends.push_back(y);
  }
  g.Output("y", g.Op("Add", {g.Op("Add", {ends[0], ends[1]}, {}, "ab"), ends[2]}, {}, "abc"));
  return Ok(g.Build());
}

// Adds x to the variable "total", and outputs the new total.
inline Model Accumulator() {
  GraphBuilder g;
  const auto total = g.Variable("total", Filled({1}, 0));
  g.Output("total", g.Assign(total, g.Op("Add", {total, g.Input("x", DType::kFloat32, {1})})));
  return Ok(g.Build());
}

// Adds 1 to each of three variables. Only the last needs the table's element at `i`, which is 1.
inline Model ThreeCounters() {
  GraphBuilder g;
  const auto one = g.Constant(Filled({1}, 1));
  const auto count = [&](const std::string& name, GraphBuilder::Ref step) {
    const auto variable = g.Variable(name, Filled({1}, 0));
    return g.Assign(variable, g.Op("Add", {variable, step}, {}, name));
  };
  count("a", one);
  count("b", one);
  const auto index =
      g.Op("Div", {g.Input("i", DType::kInt64, {1}), g.Input("divisor", DType::kInt64, {1})});
  g.Output("c", count("c", g.Op("Gather", {g.Constant(Filled({3}, 1)), index})));
  return Ok(g.Build());
}

inline Numbers Counts(Session& session) {
  Numbers counts;
  for (const char* name : {"a", "b", "c"})
    counts.push_back(Ok(session.ReadVariable(name)).ToDoubles()[0]);
  return counts;
}

inline Tensor Integer(std::int64_t value) { return Ok(Tensor::From({1}, Dims{value})); }

// Whether the one output has `value` everywhere.
inline bool AllAre(const std::vector<Tensor>& outputs, double value) {
  return outputs.size() == 1 && outputs[0].size() > 0 &&
         outputs[0].ToDoubles() == Numbers(outputs[0].size(), value);
}

}  // namespace greenroom::test
