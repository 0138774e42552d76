#include "tests/conformance/op_checker.h"

#include <algorithm>
#include <catch2/catch_message.hpp>
#include <cmath>
#include <cstring>
#include <vector>

#include "device/registry.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

bool Is16BitFloat(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) == 2; }

// Sums in another order differ by some tens of roundings. A 16-bit result is summed in float32 and
// rounded at most twice, as is the reference once.
double ToleranceOf(DType dtype) {
  if (dtype == DType::kFloat16) return 3 * 0x1p-11;
  if (dtype == DType::kBFloat16) return 3 * 0x1p-8;
  return 64 * (dtype == DType::kFloat32 ? 0x1p-24 : 0x1p-53);
}

void CheckValues(const Tensor& actual, const Tensor& expected, double tolerance, double scale) {
  if (!IsFloat(actual.dtype())) {
    const std::vector<std::int64_t> got = actual.ToIntegers();
    const std::vector<std::int64_t> wanted = expected.ToIntegers();
    const auto [is, should] = std::ranges::mismatch(got, wanted);
    if (is != got.end())
      FAIL("element " << is - got.begin() << " is " << *is << ", not " << *should);
    return;
  }
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  const auto [is, should] = std::ranges::mismatch(got, wanted, [&](double a, double b) {
    if (std::isnan(b)) return std::isnan(a);
    return a == b || (std::isfinite(b) && std::abs(a - b) <= tolerance * (std::abs(b) + scale));
  });
  if (is != got.end()) {
    FAIL("element " << is - got.begin() << " is " << *is << ", not " << *should << ": off by "
                    << *is - *should);
  }
}

bool SameBits(const std::vector<Tensor>& first, const std::vector<Tensor>& second) {
  return std::ranges::equal(first, second, [](const Tensor& a, const Tensor& b) {
    return std::memcmp(a.data(), b.data(), a.type().bytes().count()) == 0;
  });
}

}  // namespace

OpChecker::OpChecker()
    : cpu_(test::Ok(under_test_.engine().registry().Open({"cpu"}))),
      stream_(test::Ok(under_test_.device().CreateStream())),
      cpu_stream_(test::Ok(cpu_->CreateStream())) {}

void OpChecker::Exact(const OpCase& op) { Compare(op, std::nullopt); }

void OpChecker::Close(const OpCase& op, double scale) { Compare(op, scale); }

void OpChecker::Compare(const OpCase& op, std::optional<double> scale) {
  INFO(op.ToString());
  const bool is_cpu = &under_test_.device() == cpu_.get();
  if (is_cpu && !Supports(op) && Is16BitFloat(op.inputs[0]->dtype())) return;
  REQUIRE(Supports(op));
  const OpOutcome outcome = RunGuarded(under_test_.device(), *stream_, op);
  INFO(outcome.plan.implementation);
  const std::vector<Tensor> actual = test::Ok(outcome.outputs);
  const std::vector<Tensor> expected = Reference(op);
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO("output " << i);
    CheckValues(actual[i], expected[i], scale ? ToleranceOf(actual[i].dtype()) : 0,
                scale.value_or(0));
  }
  CHECK(SameBits(actual, test::Ok(Run(op))));
  for (const Reuse& reuse : outcome.plan.reuses) {
    if (reuse.output < op.in_place || !CanReuse(op, outcome.plan, reuse)) continue;
    INFO("output " << reuse.output << " over input " << reuse.input);
    const std::vector<Tensor> aliased =
        test::Ok(RunGuarded(under_test_.device(), *stream_, op, reuse).outputs);
    CHECK(SameBits(actual, aliased));
  }
}

std::vector<Tensor> OpChecker::Reference(OpCase op) {
  const std::vector<TensorType> types = op.outputs();
  const bool widens = !greenroom::Supports(*cpu_, op);
  for (std::optional<Tensor>& input : op.inputs) {
    if (!input) continue;
    input = widens && Is16BitFloat(input->dtype())
                ? TensorOf({DType::kFloat32, input->dims()}, input->ToDoubles())
                : test::Ok(input->Clone());
  }
  const auto widen = [&](TensorType& type) {
    if (widens && Is16BitFloat(type.dtype)) type.dtype = DType::kFloat32;
  };
  widen(op.output);
  std::ranges::for_each(op.more_outputs, widen);
  REQUIRE(greenroom::Supports(*cpu_, op));
  std::vector<Tensor> results = test::Ok(RunGuarded(*cpu_, *cpu_stream_, op).outputs);
  for (size_t i = 0; i < types.size(); ++i) {
    if (results[i].type() != types[i]) results[i] = TensorOf(types[i], results[i].ToDoubles());
  }
  return results;
}

}  // namespace greenroom
