// What the kernels for ConvWeightGrad share. Small weights give too few blocks to keep the threads
// busy, so chunks of the batch are summed apart.
#pragma once

#include <numeric>

#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/runtime/row_chunks.h"

namespace greenroom::cpu {

inline RowChunks ChunksOfBatch(const KernelRequest& request) {
  const Dims& y = request.input(0).dims;
  return RowChunks::AtMost(y[0], std::min((1 << 19) / ElementCount(request.output().dims),
                                          ElementCount(y) / y[1] / 1024));
}

// Among how many threads the tasks of one chunk must share evenly.
inline int ThreadsPerChunk(const KernelRequest& request, const Context& context) {
  const int threads = context.workers.threads();
  return threads / std::gcd(threads, static_cast<int>(ChunksOfBatch(request).count()));
}

// `product.Run(dy, x, images, task, workspace, dw)` sets one of `product.tasks()` blocks of dw to
// its sum over a range of images, with the help of `product.workspace()` elements. Everything is
// channels last.
template <class T, class Product>
BuiltKernel BuildBatchSum(const KernelRequest& request, const Context& context,
                          std::string implementation, double nanoseconds, const Product& product) {
  const RowChunks chunks = ChunksOfBatch(request);
  const std::int64_t size = ElementCount(request.output().dims);
  const std::int64_t partials = chunks.count() > 1 ? PaddedColumns(chunks.count() * size) : 0;
  KernelPlan plan{
      std::move(implementation),
      {Layout::ChannelsLast(request.input(0).dims), Layout::ChannelsLast(request.input(1).dims)},
      {Layout::ChannelsLast(request.output().dims)}};
  const WorkSplit split(context, chunks.count() * product.tasks(), nanoseconds, plan);
  plan.workspace = Bytes((partials + split.parts() * product.workspace()) * sizeof(T));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    T* const workspace = static_cast<T*>(args.workspace);
    T* const sums = partials > 0 ? workspace : args.out<T>();
    split.RunEach([&](int part, std::int64_t item) {
      const std::int64_t chunk = item / product.tasks();
      product.Run(args.in<T>(0), args.in<T>(1), {chunks.Begin(chunk), chunks.Begin(chunk + 1)},
                  item % product.tasks(), workspace + partials + part * product.workspace(),
                  sums + chunk * size);
    });
    if (partials > 0) {
      chunks.AddPartials(sums, size);
      std::copy_n(sums, size, args.out<T>());
    }
    return Status();
  });
}

}  // namespace greenroom::cpu
