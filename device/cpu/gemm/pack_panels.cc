#include "device/cpu/gemm/pack_panels.h"

#include <optional>

#include "base/errors.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

Packing PanelPacking(const KernelRequest& request, size_t input, const WeightOrder& order,
                     const PanelFormat& format) {
  const Dims& dims = request.input(input).dims;
  // Each axis carries its number as its stride, to show which one ends up last.
  const auto axis = static_cast<size_t>(order.arrange({dims, AllAxes(dims.size())}).strides.back());
  return {input, Bytes(format.SizeOf(dims[axis]) * sizeof(float)),
          Format("{} in {}", order.name, format.Name()),
          Packing::Slices{axis, kStrip, Bytes(format.SizeOf(kStrip) * sizeof(float))}};
}

void PackPanels(const Tensor& weights, const WeightOrder& order, const PanelFormat& format,
                WorkerPool& workers, float* to) {
  // The last two axes make matrices, which lie one below the other.
  Layout starts = order.arrange({weights.dims(), weights.layout().strides});
  const std::int64_t depth = format.depth();
  const std::int64_t columns = starts.dims.back();
  if (std::optional<Layout> flat = starts.Reshaped({depth, columns})) starts = *flat;
  const size_t axis = starts.rank() - 2;
  const std::int64_t rows = starts.dims[axis];
  const MatrixView<float> first{weights.data<float>(), starts.strides[axis],
                                starts.strides[axis + 1]};
  starts.dims.resize(axis);
  starts.strides.resize(axis);
  // A thread takes whole pages of the result, and several cache lines of each row of the source.
  const Cut pieces = Cut::AtMost(columns, first.column_stride == 1 ? 4 * kStrip : kStrip, kStrip);
  const int parts = ThreadsFor(static_cast<double>(depth * columns), workers);
  workers.ParallelFor(parts, [&](int part) {
    for (std::int64_t i = pieces.count * part / parts; i < pieces.count * (part + 1) / parts; ++i) {
      for (std::int64_t row = 0; row < depth; row += rows) {
        MatrixView<float> from = first.From(0, i * pieces.size);
        from.data += starts.PositionOf(row / rows);
        format.Fill(from, row, rows, pieces.SizeOf(i), to + format.SizeOf(i * pieces.size));
      }
      format.Finish(pieces.SizeOf(i), to + format.SizeOf(i * pieces.size));
    }
  });
}

}  // namespace greenroom::cpu
