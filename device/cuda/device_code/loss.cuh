// Cross entropy over logits, and its gradient. A target that is no class is reported.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/gather.cuh"
#include "device/cuda/device_code/loss_parameters.h"
#include "device/cuda/device_code/normalize.cuh"

namespace greenroom::cuda::on_device {

// The class of `row`, or -1 if it counts for nothing. Of the threads on a row, one `reports`.
__device__ __forceinline__ std::int64_t ClassOf(const CrossEntropyParameters& p, std::int64_t row,
                                                bool reports) {
  const std::int64_t classes = p.operands.teams.length;
  const auto is_bad = [&](std::int64_t place) {
    const std::int64_t target = Load(p.target + place);
    return target != p.ignore_index && (target < 0 || target >= classes);
  };
  const std::int64_t target = Load(p.target + row);
  if (!is_bad(row)) return target == p.ignore_index ? -1 : target;
  if (reports) ReportIfFirst(p.fault, row, target, classes, is_bad);
  return -1;
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    CrossEntropy(const CrossEntropyParameters p) {
  const LineOperands& logits = p.operands;
  ForEachLine(logits.teams, [&](const Line& line) {
    const Exponentials<float> row = ExponentialsOf(logits.teams, Share<float>(logits, line));
    if (!line.leads()) return;
    const std::int64_t target = ClassOf(p, line.index, /*reports=*/true);
    float loss = 0;
    if (target >= 0) {
      loss = row.top - LoadNumber(logits.input, logits.input_dtype, line.first + target) +
             Log(row.sum);
    }
    Store(p.loss + line.index, loss);
    Store(p.lse + line.index, row.top + Log(row.sum));
  });
}
GR_EXPORT_KERNEL(CrossEntropy);

// It sums each row again, because the lse of large logits has rounded that sum away.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    CrossEntropyGrad(const CrossEntropyParameters p) {
  const LineOperands& logits = p.operands;
  ForEachLine(logits.teams, [&](const Line& line) {
    const Share<float> share(logits, line);
    const Exponentials<float> row = ExponentialsOf(logits.teams, share);
    if (line.length == 0) return;
    const std::int64_t target = ClassOf(p, line.index, /*reports=*/line.leads());
    const float dloss = Load(p.loss + line.index);
    share.ForEachPiece([&](Piece<float> piece) {
      GR_UNROLL
      for (int i = 0; i < kLanesOf<float>; ++i) {
        const float wanted = piece.at + i == target ? 1 : 0;
        const float probability = Exp(piece.values.lanes[i] - row.top) / row.sum;
        piece.values.lanes[i] = target < 0 ? 0 * row.sum : (probability - wanted) * dloss;
      }
      StorePiece(logits, line, piece);
    });
  });
}
GR_EXPORT_KERNEL(CrossEntropyGrad);

}  // namespace greenroom::cuda::on_device
