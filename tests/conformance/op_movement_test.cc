// The ops that move elements and compute nothing.

#include <algorithm>
#include <catch2/catch_message.hpp>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/text.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum DType;

TEST_CASE("a copy takes any view to any order of axes", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<std::pair<Dims, Dims>> orders = {{{}, {}},
                                                     {{259}, {0}},
                                                     {{33, 70}, {0, 1}},
                                                     {{2, 3, 9, 16}, {0, 2, 3, 1}},
                                                     {{2, 35, 3, 12}, {0, 2, 3, 1}},
                                                     {{2, 9, 4, 32}, {0, 2, 1, 3}}};
  for (const DType dtype : kOneTypeOfEachSize) {
    for (const auto& [dims, order] : orders) {
      for (const View view : kAllViews) {
        check.Exact({kernel_op::kCopy,
                     {operands.Numbers({dtype, dims}, view)},
                     {dtype, dims},
                     {{"order", order}}});
      }
    }
  }
  const TensorType many_axes{kInt16, Dims(12, 2)};
  check.Exact({kernel_op::kCopy,
               {operands.Numbers(many_axes, View::kTransposed)},
               many_axes,
               {{"order", AllAxes(12)}}});
}

TEST_CASE("parts in different layouts are joined along any axis", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kOneTypeOfEachSize) {
    for (std::int64_t axis = 0; axis < 3; ++axis) {
      for (size_t view = 0; view < kAllViews.size(); ++view) {
        OpCase op{kernel_op::kConcat, {}, {dtype, {9, 4, 10}}, {{"axis", axis}}};
        Dims dims = op.output.dims;
        op.output.dims[axis] = 0;
        for (const std::int64_t size : {1, 16, 9}) {
          dims[axis] = size;
          op.output.dims[axis] += size;
          op.inputs.emplace_back(operands.Numbers(
              {dtype, dims}, kAllViews[(view + op.inputs.size()) % kAllViews.size()]));
        }
        check.Exact(op);
      }
    }
  }
}

// From -size up to size - 1.
Tensor Indices(Operands& operands, const Dims& dims, std::int64_t size, View view) {
  return operands.Uniform({kInt64, dims}, view, -0.9 - static_cast<double>(size),
                          static_cast<double>(size));
}

OpCase Gather(const Tensor& data, const Tensor& indices, std::int64_t axis) {
  Dims dims = data.dims();
  dims.insert(dims.erase(dims.begin() + axis), indices.dims().begin(), indices.dims().end());
  return {kernel_op::kGather, {data, indices}, {data.dtype(), dims}, {{"axis", axis}}};
}

OpCase GatherElements(const Tensor& data, const Tensor& indices, std::int64_t axis) {
  return {kernel_op::kGatherElements,
          {data, indices},
          {data.dtype(), indices.dims()},
          {{"axis", axis}}};
}

OpCase GatherNd(const Tensor& data, const Tensor& indices, std::int64_t batch_axes) {
  Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  dims.insert(dims.end(), data.dims().begin() + batch_axes + indices.dims().back(),
              data.dims().end());
  return {
      kernel_op::kGatherNd, {data, indices}, {data.dtype(), dims}, {{"batch_dims", batch_axes}}};
}

TEST_CASE("gathers read at indices from either end of an axis", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kOneTypeOfEachSize) {
    for (const View view : kAllViews) {
      const Tensor data = operands.Numbers({dtype, {5, 7, 18}}, view);
      for (std::int64_t axis = 0; axis < 3; ++axis) {
        const std::int64_t size = data.dims()[axis];
        for (const Dims& dims : {Dims{}, Dims{11}, Dims{2, 3}}) {
          check.Exact(Gather(data, Indices(operands, dims, size, view), axis));
        }
        Dims dims = {4, 7, 3};
        dims[axis] = 20;
        check.Exact(GatherElements(data, Indices(operands, dims, size, view), axis));
      }
      for (const Dims& dims : {Dims{1}, Dims{6, 2}, Dims{2, 4, 3}}) {
        check.Exact(GatherNd(data, Indices(operands, dims, 5, view), 0));
      }
      for (const Dims& dims : {Dims{5, 1}, Dims{5, 3, 2}}) {
        check.Exact(GatherNd(data, Indices(operands, dims, 7, view), 1));
      }
    }
  }
}

OpCase Scatter(std::string_view op, const Tensor& data, const Tensor& indices,
               const Tensor& updates, std::int64_t reduction, std::int64_t axis = 0) {
  return {op, {data, indices, updates}, data.type(), {{"reduction", reduction}, {"axis", axis}}};
}

OpCase EmbeddingGrad(const Tensor& dy, const Tensor& indices, std::int64_t rows,
                     std::int64_t padding) {
  return {kernel_op::kEmbeddingGrad,
          {dy, indices},
          {dy.dtype(), {rows, dy.dims()[1]}},
          {{"padding_index", padding}}};
}

TEST_CASE("scattered updates that meet apply in their order", "[ops]") {
  OpChecker check;
  Operands operands;
  const auto both = [&](DType dtype, std::int64_t reduction, View view) {
    const Tensor data = operands.Numbers({dtype, {5, 7, 6}}, view);
    const auto updates = [&](const Dims& dims) { return operands.Numbers({dtype, dims}, view); };
    check.Exact(Scatter(kernel_op::kScatterElements, data, Indices(operands, {4, 19, 5}, 7, view),
                        updates({4, 19, 5}), reduction, 1));
    check.Exact(Scatter(kernel_op::kScatterNd, data, Indices(operands, {3, 4, 1}, 5, view),
                        updates({3, 4, 7, 6}), reduction));
    check.Exact(Scatter(kernel_op::kScatterNd, data, Indices(operands, {70, 3}, 5, view),
                        updates({70}), reduction));
  };
  for (const DType dtype : kAllTypes) both(dtype, -1, View::kDense);
  for (const DType dtype : kComputeTypes) {
    for (const Reduction reduction :
         {Reduction::kSum, Reduction::kProduct, Reduction::kMax, Reduction::kMin}) {
      both(dtype, static_cast<std::int64_t>(reduction), View::kOddOffset);
    }
  }
  both(kFloat32, -1, View::kTransposed);
}

TEST_CASE("an embedding's gradient is summed in the order of the indices", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const std::int64_t count : {1, 8, 9, 513, 40'000}) {
    const Tensor indices = Indices(operands, {count}, 50, View::kDense);
    const Tensor dy =
        operands.Numbers({kFloat32, {count, count < 1000 ? 13 : 1}}, View::kOddOffset);
    check.Exact(EmbeddingGrad(dy, indices, 50, count % 2 == 0 ? -1 : 7));
  }
  check.Close(EmbeddingGrad(operands.Numbers({kBFloat16, {90, 8}}),
                            Indices(operands, {90}, 3, View::kReversed), 4, -1));
}

TEST_CASE("the first index out of range is the error, and the next launch succeeds", "[ops]") {
  OpChecker check;
  Operands operands;
  const Tensor data = operands.Numbers({kFloat32, {300, 5, 40}});
  const auto fails = [&](const OpCase& op, std::int64_t index, std::int64_t size) {
    INFO(op.ToString());
    const Status status = check.Run(op).status();
    CHECK(status.code() == StatusCode::kFailed);
    CHECK(status.message() ==
          Format("index {} is out of range for an axis of size {}", index, size));
  };
  using Limits = std::numeric_limits<std::int64_t>;
  for (const std::int64_t bad : Dims{5, -6, std::int64_t{1} << 32, Limits::max(), Limits::min()}) {
    Dims values(300, 4);
    values[101] = bad;
    std::fill(values.begin() + 200, values.end(), 1000);
    fails(Gather(data.View(data.layout().Sliced(0, 0, 2, 1)), test::Ok(Tensor::From({300}, values)),
                 1),
          bad, 5);
    fails(GatherElements(data, test::Ok(Tensor::From({3, 10, 10}, values)), 1), bad, 5);
    fails(GatherNd(data, test::Ok(Tensor::From({150, 2}, values)), 0), bad, 5);
    fails(GatherNd(data, test::Ok(Tensor::From({300, 1}, values)), 1), bad, 5);
    const Tensor indices = test::Ok(Tensor::From({300}, values));
    fails(EmbeddingGrad(operands.Numbers({kFloat32, {300, 2}}), indices, 5, -1), bad, 5);
    fails(Scatter(kernel_op::kScatterElements, operands.Numbers({kFloat32, {5}}), indices,
                  operands.Numbers({kFloat32, {300}}), -1),
          bad, 5);
    check.Exact(Gather(data, Indices(operands, {3}, 300, View::kDense), 0));
  }
  fails(Gather(operands.Numbers({kFloat32, {0, 4}}), test::Ok(Tensor::From({2}, Dims{0, 0})), 0), 0,
        0);
}

}  // namespace
}  // namespace greenroom
