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
  const std::int64_t classes = p.groups.row_length;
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

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    CrossEntropyGrad(const CrossEntropyParameters p) {
  const DType dtype = p.operands.input_dtype;
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const std::int64_t position = group.row * p.groups.row_length + group.column;
    const std::int64_t target = ClassOf(p, group.row, /*reports=*/group.column == 0);
    Vector<float> values{};
    if (target >= 0) {
      const float lse = Load(p.lse + group.row);
      const float dloss = Load(p.loss + group.row);
      values = LoadNumbers<float>(p.operands.input, dtype, position, 1, group.count);
      GR_UNROLL
      for (int i = 0; i < kLanesOf<float>; ++i) {
        const float wanted = group.column + i == target ? 1 : 0;
        values.lanes[i] = (Exp(values.lanes[i] - lse) - wanted) * dloss;
      }
    }
    StoreNumbers<float>(p.operands.output, dtype, position, 1, group.count, values);
  }
}
GR_EXPORT_KERNEL(CrossEntropyGrad);

}  // namespace greenroom::cuda::on_device
