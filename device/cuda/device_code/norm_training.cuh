// Batch norm with its gradient, and layer norm's gradient. A sum down the columns takes two
// kernels: many teams total a part each, then one team for each column adds the parts in order.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/norm_parameters.h"
#include "device/cuda/device_code/teams.cuh"

namespace greenroom::cuda::on_device {

__device__ __forceinline__ PartTotals SumTotals(const Teams& teams, PartTotals own) {
  return AcrossTeam(teams, own, [](PartTotals a, PartTotals b) {
    return PartTotals{a.first + b.first, a.second + b.second};
  });
}

// Squares are taken about a mean, because a difference of two large sums would lose the variance.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2) PartMoments(const NormParameters p) {
  ForEachLine(p.parts, [&](const Line& line) {
    const auto x = [&](std::int64_t position) { return LoadNumber(p.x, p.dtype, position); };
    const float sum =
        SumOverPlaces(p.parts, line, [&](auto, auto position) { return x(position); });
    const float mean = sum / static_cast<float>(line.length);
    const float squares = SumOverPlaces(p.parts, line, [&](auto, auto position) {
      const float deviation = x(position) - mean;
      return deviation * deviation;
    });
    if (line.leads()) Store(p.workspace + line.index, PartTotals{mean, squares});
  });
}
GR_EXPORT_KERNEL(PartMoments);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    ColumnMoments(const NormParameters p) {
  const auto rows = static_cast<float>(p.parts.length);
  const auto rows_of = [&](std::int64_t part) {
    const std::int64_t left = p.parts.length - part * p.parts.part_length;
    return static_cast<float>(left < p.parts.part_length ? left : p.parts.part_length);
  };
  ForEachLine(p.totals, [&](const Line& line) {
    const float sum = SumOverPlaces(p.totals, line, [&](auto part, auto position) {
      return rows_of(part) * Load(p.workspace + position).first;
    });
    const float mean = sum / rows;
    const float squares = SumOverPlaces(p.totals, line, [&](auto part, auto position) {
      const PartTotals moments = Load(p.workspace + position);
      return moments.second + rows_of(part) * (moments.first - mean) * (moments.first - mean);
    });
    if (!line.leads()) return;
    Store(p.mean + line.index, mean);
    Store(p.variance + line.index, squares / rows);
    Store(p.rstd + line.index, 1 / Sqrt(squares / rows + p.epsilon));
  });
}
GR_EXPORT_KERNEL(ColumnMoments);

// Neighbouring elements of one row, and the values of their columns.
struct NormPiece {
  std::int64_t position;
  std::int64_t column;
  int count;

  __device__ __forceinline__ Vector<float> Of(const void* matrix, DType dtype) const {
    return LoadNumbers<float>(matrix, dtype, position, 1, count);
  }
  __device__ __forceinline__ Vector<float> OfColumns(const float* vector) const {
    return LoadVector<float>(vector, column, 1, count);
  }
};

// Stores what `compute(piece)` gives, for every piece of the matrix.
template <class Compute>
__device__ __forceinline__ void FillResult(const NormParameters& p, Compute compute) {
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const NormPiece piece{group.row * p.groups.row_length + group.column, group.column,
                          group.count};
    StoreNumbers<float>(p.result, p.dtype, piece.position, 1, piece.count, compute(piece));
  }
}

__device__ __forceinline__ Vector<float> NormalisedByColumn(const NormParameters& p,
                                                            const NormPiece& piece) {
  return (piece.Of(p.x, p.dtype) - piece.OfColumns(p.mean)) * piece.OfColumns(p.rstd);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    NormalizeColumns(const NormParameters p) {
  FillResult(p, [&](const NormPiece& piece) {
    return NormalisedByColumn(p, piece) * piece.OfColumns(p.scale) + piece.OfColumns(p.bias);
  });
}
GR_EXPORT_KERNEL(NormalizeColumns);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    PartGradients(const NormParameters p) {
  ForEachLine(p.parts, [&](const Line& line) {
    const Division start = Divide(line.first, p.parts.inner);
    PartTotals sums{};
    ForEachPlace(p.parts, line, [&](std::int64_t place, std::int64_t position) {
      const std::int64_t statistic = p.statistics_by_row ? start.quotient + place : start.remainder;
      const float dy = LoadNumber(p.dy, p.dtype, position);
      const float x = LoadNumber(p.x, p.dtype, position);
      sums.first += dy * ((x - Load(p.mean + statistic)) * Load(p.rstd + statistic));
      sums.second += dy;
    });
    sums = SumTotals(p.parts, sums);
    if (line.leads()) Store(p.workspace + line.index, sums);
  });
}
GR_EXPORT_KERNEL(PartGradients);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    ColumnGradients(const NormParameters p) {
  ForEachLine(p.totals, [&](const Line& line) {
    PartTotals sums{};
    ForEachPlace(p.totals, line, [&](std::int64_t /*part*/, std::int64_t position) {
      const PartTotals part = Load(p.workspace + position);
      sums = {sums.first + part.first, sums.second + part.second};
    });
    sums = SumTotals(p.totals, sums);
    if (!line.leads()) return;
    Store(p.dscale + line.index, sums.first);
    Store(p.dbias + line.index, sums.second);
  });
}
GR_EXPORT_KERNEL(ColumnGradients);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    BatchNormInputGrad(const NormParameters p) {
  const Vector<float> share = Filled(1 / static_cast<float>(p.parts.length));
  FillResult(p, [&](const NormPiece& piece) {
    const Vector<float> through_statistics =
        (piece.OfColumns(p.dbias) + NormalisedByColumn(p, piece) * piece.OfColumns(p.dscale)) *
        share;
    return (piece.Of(p.dy, p.dtype) - through_statistics) * piece.OfColumns(p.scale) *
           piece.OfColumns(p.rstd);
  });
}
GR_EXPORT_KERNEL(BatchNormInputGrad);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    LayerNormInputGrad(const NormParameters p) {
  constexpr int kLanes = kLanesOf<float>;
  const auto length = static_cast<float>(p.rows.length);
  ForEachLine(p.rows, [&](const Line& line) {
    const Vector<float> mean = Filled(line.length > 0 ? Load(p.mean + line.index) : 0);
    const Vector<float> rstd = Filled(line.length > 0 ? Load(p.rstd + line.index) : 0);
    // Calls `visit(piece, normalised x, scaled dy)`.
    const auto for_each_piece = [&](auto visit) {
      for (std::int64_t at = line.member * kLanes; at < line.length;
           at += p.rows.members * kLanes) {
        const NormPiece piece{line.first + at, at, AtMost(kLanes, line.length - at)};
        visit(piece, (piece.Of(p.x, p.dtype) - mean) * rstd,
              piece.Of(p.dy, p.dtype) * piece.OfColumns(p.scale));
      }
    };
    PartTotals sums{};
    for_each_piece([&](const NormPiece& piece, const Vector<float>& x, const Vector<float>& dy) {
      GR_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < piece.count)
          sums = {sums.first + dy.lanes[i] * x.lanes[i], sums.second + dy.lanes[i]};
      }
    });
    sums = SumTotals(p.rows, sums);
    for_each_piece([&](const NormPiece& piece, const Vector<float>& x, const Vector<float>& dy) {
      StoreNumbers<float>(
          p.result, p.dtype, piece.position, 1, piece.count,
          (dy - Filled(sums.second / length) - x * Filled(sums.first / length)) * rstd);
    });
  });
}
GR_EXPORT_KERNEL(LayerNormInputGrad);

}  // namespace greenroom::cuda::on_device
