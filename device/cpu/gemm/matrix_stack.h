#pragma once

#include <cstdint>
#include <optional>

#include "device/cpu/gemm/gemm_loops.h"
#include "graph/tensor/layout.h"

namespace greenroom::cpu {

// An operand's matrices.
struct MatrixStack {
  Layout starts;
  std::int64_t row_stride;
  std::int64_t column_stride;

  // `layout` is broadcast to the leading axes `batch`.
  static MatrixStack Of(Layout layout, const Dims& batch) {
    const size_t axis = layout.rank() - 2;
    const std::int64_t row_stride = layout.strides[axis];
    const std::int64_t column_stride = layout.dims.back() == 1 ? 1 : layout.strides.back();
    layout.dims.resize(axis);
    layout.strides.resize(axis);
    return {layout.BroadcastTo(batch), row_stride, column_stride};
  }

  template <class T>
  MatrixView<T> Matrix(const T* data, std::int64_t index) const {
    return {data + starts.PositionOf(index), row_stride, column_stride};
  }
};

// A MatMul as pairs of matrices. With one right-hand matrix, the left's leading axes become rows
// where its strides allow that.
struct StackedMatMul {
  StackedMatMul(Layout left, const Layout& right, Dims out)
      : depth(left.dims.back()), columns(out.back()) {
    if (right.rank() == 2) {
      const std::int64_t all_rows = ElementCount(out) / columns;
      if (std::optional<Layout> flat = left.Reshaped({all_rows, depth})) {
        left = *std::move(flat);
        out = {all_rows, columns};
      }
    }
    const Dims batch(out.begin(), out.end() - 2);
    a = MatrixStack::Of(left, batch);
    b = MatrixStack::Of(right, batch);
    matrices = ElementCount(batch);
    rows = out[out.size() - 2];
  }

  MatrixStack a;
  MatrixStack b;
  std::int64_t matrices;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

}  // namespace greenroom::cpu
