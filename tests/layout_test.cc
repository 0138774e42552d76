#include "graph/tensor/layout.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "graph/tensor/element.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

// The positions of the elements in row-major order, by the definition of a layout.
Numbers Positions(const Layout& layout) {
  Numbers positions = {static_cast<double>(layout.offset)};
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    Numbers next;
    for (const double start : positions) {
      for (std::int64_t i = 0; i < layout.dims[axis]; ++i)
        next.push_back(start + static_cast<double>(i * layout.strides[axis]));
    }
    positions = next;
  }
  return positions;
}

TEST_CASE("random views copy and reshape to the elements that their strides name") {
  std::mt19937 random(1);
  int reshaped = 0;
  for (int trial = 0; trial < 600; ++trial) {
    Dims dims(random() % 5);
    for (std::int64_t& dim : dims)
      dim = Dims{1, 2, 3, 4, 6, dims.size() < 4 ? 37 : 5}[random() % 6];
    std::vector<float> counting(ElementCount(dims));
    std::iota(counting.begin(), counting.end(), 0.0F);
    Dims order = AllAxes(dims.size());
    std::ranges::shuffle(order, random);
    Layout view = Layout::Dense(dims).Transposed(order);
    if (!dims.empty() && trial % 3 == 0)
      view = view.Sliced(0, view.dims[0] - 1, (view.dims[0] + 1) / 2, -2);
    if (trial % 5 == 0) {
      Dims wider = view.dims;
      wider.insert(wider.begin(), 2);
      view = view.BroadcastTo(wider);
    }
    INFO(ToString(view.dims) << ToString(view.strides));
    const Tensor tensor = Floats(dims, counting).View(view);
    REQUIRE(tensor.ToDoubles() == Positions(view));
    REQUIRE(Ok(tensor.Clone()).ToDoubles() == Positions(view));

    Dims factors;
    for (std::int64_t left = tensor.size(); left > 1; left /= factors.back()) {
      std::int64_t factor = 1 + static_cast<std::int64_t>(random() % 6);
      while (left % factor != 0) factor = factor > left ? left : factor + 1;
      factors.push_back(factor);
    }
    if (const std::optional<Layout> other = view.Reshaped(factors)) {
      REQUIRE(Positions(*other) == Positions(view));
      reshaped += static_cast<int>(!view.IsDense());
    }
  }
  CHECK(reshaped > 20);
}

TEST_CASE("attention's heads are a view of a slice") {
  const Layout query = Layout::Dense({128, 2304}).Sliced(1, 768, 768, 1);
  CHECK(query.Reshaped({128, 12, 64}).value().strides == Dims{2304, 64, 1});
  CHECK_FALSE(query.Reshaped({128 * 768}).has_value());
}

TEST_CASE("a tensor type past the limits is refused before any allocation") {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  Fails(Tensor::Allocate({DType::kFloat32, {kHuge, kHuge}}), StatusCode::kInvalidArgument,
        {"overflows"});
  Fails(Tensor::Allocate({DType::kFloat32, {0, kHuge, kHuge}}), StatusCode::kInvalidArgument,
        {"overflows"});
  Fails(Tensor::Allocate({DType::kFloat32, {-1}}), StatusCode::kInvalidArgument, {"negative"});
  Fails(Tensor::Allocate({DType::kFloat32, Dims(33, 1)}), StatusCode::kInvalidArgument,
        {"rank 33"});
  Fails(Tensor::From({3}, std::vector<float>(2)), StatusCode::kInvalidArgument, {"float32[3]"});
}

TEST_CASE("conversions are defined for every value") {
  CHECK(Convert<std::int32_t>(-2.9F) == -2);
  CHECK(Convert<std::int64_t>(NAN) == 0);
  CHECK(Convert<std::int64_t>(1e30) == std::numeric_limits<std::int64_t>::max());
  CHECK(Convert<std::uint64_t>(1e19) == 10'000'000'000'000'000'000U);
  CHECK(Convert<float>(Boolean{7}) == 1);
  CHECK(Convert<float>(Convert<BFloat16>(257.0F)) == 256);  // Ties go to the even neighbour.
  CHECK(Convert<float>(Convert<BFloat16>(259.0F)) == 260);
}

}  // namespace
}  // namespace greenroom::test
