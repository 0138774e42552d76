#include "tests/support/op_trial.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/graph_builder.h"

namespace greenroom::test {

double& Array::At(const Dims& index) {
  std::int64_t position = 0;
  // As in broadcasting, an axis of size 1 takes any index.
  for (size_t i = 0; i < dims.size(); ++i) position = position * dims[i] + index[i] % dims[i];
  return values[position];
}

void ForEachIndex(const Dims& dims, const std::function<void(const Dims&)>& visit) {
  Dims index(dims.size());
  for (std::int64_t left = ElementCount(dims); left > 0; --left) {
    visit(index);
    for (size_t i = dims.size(); i-- > 0; index[i] = 0) {
      if (++index[i] < dims[i]) break;
    }
  }
}

void CheckNear(const Array& actual, const Array& expected, double tolerance) {
  REQUIRE(actual.dims == expected.dims);
  double largest = 0;
  for (const double value : expected.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const auto [is, should] =
      std::ranges::mismatch(actual.values, expected.values, [&](double a, double b) {
        return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * largest;
      });
  if (is == actual.values.end()) return;
  FAIL_CHECK("element " << is - actual.values.begin() << " of " << ToString(actual.dims) << " is "
                        << *is << ", not " << *should << ": off by " << *is - *should);
}

OpTrial::OpTrial(bool baseline)
    : serial_(Ok(Engine::Create({.threads = 1}))), threaded_(Ok(Engine::Create({.threads = 3}))) {
  hwy::SetSupportedTargetsForTest(baseline ? HWY_SSE2 : 0);
}

OpTrial::~OpTrial() { hwy::SetSupportedTargetsForTest(0); }

Array OpTrial::Noise(const Dims& dims) {
  Array array{dims};
  for (double& value : array.values) value = static_cast<double>(random_() >> 9) * 0x1p-22 - 1;
  return array;
}

Array OpTrial::Integers(const Dims& dims, std::int64_t lowest, std::int64_t highest) {
  Array array{.dims = dims, .integers = true};
  std::uniform_int_distribution<std::int64_t> draw(lowest, highest);
  for (double& value : array.values) value = static_cast<double>(draw(random_));
  return array;
}

Result<Arrays> OpTrial::Try(const std::string& op, const Inputs& inputs, size_t outputs,
                            const Attributes& attributes, DType dtype, bool threaded) {
  GraphBuilder g;
  std::vector<GraphBuilder::Ref> refs;
  std::vector<Tensor> fed;
  for (const std::optional<Array>& input : inputs) {
    if (!input) {
      refs.emplace_back();
      continue;
    }
    Dims order = AllAxes(input->dims.size());
    if (random_() % 3 != 0) std::ranges::shuffle(order, random_);
    Dims back(order.size());
    for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<std::int64_t>(i);
    const Tensor values = Ok(Tensor::From(input->dims, input->values));
    fed.push_back(Ok(values.View(values.layout().Transposed(order)).Clone()));
    const auto stored = g.Input(std::to_string(refs.size()), DType::kFloat64, fed.back().dims());
    const auto to = static_cast<std::int64_t>(input->integers ? DType::kInt64 : dtype);
    const auto temporary = g.Op("Neg", {g.Op("Cast", {g.Op("Neg", {stored})}, {{"to", to}})});
    refs.push_back(order.empty() ? temporary : g.Op("Transpose", {temporary}, {{"perm", back}}));
  }
  size_t count = 0;
  for (const auto& output : g.OpWithOutputs(op, refs, outputs, attributes)) {
    // A graph's output has memory of its own, so the op's is a temporary too.
    g.Output("out" + std::to_string(count++), g.Op("Neg", {g.Op("Neg", {output})}));
  }
  GR_ASSIGN(const Model model, g.Build());
  GR_ASSIGN(Session session, (threaded ? threaded_ : serial_).Compile(model, {.fusion = false}));
  GR_ASSIGN(const std::vector<Tensor> results, session.Run(fed));
  Arrays arrays;
  for (const Tensor& result : results) {
    arrays.push_back({result.dims(), result.ToDoubles(), IsInteger(result.dtype())});
  }
  return arrays;
}

Arrays OpTrial::Run(const std::string& op, const Inputs& inputs, size_t outputs,
                    const Attributes& attributes, double tolerance) {
  Arrays wide = Ok(Try(op, inputs, outputs, attributes, DType::kFloat64));
  const Arrays narrow = Ok(Try(op, inputs, outputs, attributes, DType::kFloat32));
  for (size_t i = 0; i < outputs; ++i) {
    INFO(op << " in float32, output " << i);
    CheckNear(narrow[i], wide[i], tolerance);
  }
  return wide;
}

void OpTrial::CheckGradients(const std::function<Array(const Arrays&)>& forward,
                             const Arrays& inputs, const Array& dy, const Arrays& gradients) {
  const auto dot = [](const Array& a, const Array& b) {
    REQUIRE(a.dims == b.dims);
    return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0L);
  };
  for (size_t i = 0; i < gradients.size(); ++i) {
    // Less than the steps of Noise, so that no maximum changes its place.
    constexpr double kStep = 0x1p-24;
    const Array direction = Noise(inputs[i].dims);
    const auto moved = [&](double step) {
      Arrays at = inputs;
      for (size_t j = 0; j < direction.values.size(); ++j)
        at[i].values[j] += step * direction.values[j];
      return dot(forward(at), dy);
    };
    const auto slope = static_cast<double>((moved(kStep) - moved(-kStep)) / (2 * kStep));
    INFO("the gradient of input " << i << ", " << ToString(inputs[i].dims));
    CHECK(std::abs(static_cast<double>(dot(gradients[i], direction)) - slope) <
          1e-5 * (1 + std::abs(slope)));
  }
}

}  // namespace greenroom::test
