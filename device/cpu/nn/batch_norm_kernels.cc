// Batch normalisation in training, and its gradient. Both sum two moments for each channel, derive
// coefficients from them, and map the elements.

#include <cmath>

#include "device/cpu/nn/norm_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/runtime/row_chunks.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

template <class T>
struct Coefficients {
  T mean;
  T x_factor;
  T dy_factor;
  T shift;
};

// What tells the two directions apart.
template <class T>
struct Pass {
  bool gradient;
  double count;  // Of each channel's elements.
  double epsilon;

  const T* X(const LaunchArgs& args) const { return args.in<T>(gradient ? 1 : 0); }
  const T* Dy(const LaunchArgs& args, std::int64_t at) const {
    return gradient ? args.in<T>(0) + at : nullptr;
  }

  // The moments of the forward pass are about `first_element`, which is near enough to the mean.
  Coefficients<T> Origins(const LaunchArgs& args, std::int64_t channel, T first_element) const {
    if (gradient) return {.mean = args.in<T>(3)[channel], .shift = 0};
    return {.mean = first_element, .shift = first_element};
  }

  // Also writes the channel's entries in the output vectors.
  Coefficients<T> Finish(const LaunchArgs& args, std::int64_t channel, T origin, double sum,
                         double dot) const {
    const auto write = [&](size_t output, double value) {
      return args.out<T>(output)[channel] = static_cast<T>(value);
    };
    if (gradient) {
      const double rstd = args.in<T>(4)[channel];
      const double factor = args.in<T>(2)[channel] * rstd;
      write(1, dot * rstd);
      write(2, sum);
      return {origin, static_cast<T>(-factor * rstd * rstd * dot / count), static_cast<T>(factor),
              static_cast<T>(-factor * sum / count)};
    }
    const double offset = sum / count;
    const double variance = std::max(dot / count - offset * offset, 0.0);
    const double rstd = 1 / std::sqrt(variance + epsilon);
    write(2, rstd);
    write(3, variance);
    return {write(1, origin + offset), static_cast<T>(args.in<T>(1)[channel] * rstd), 0,
            args.in<T>(2)[channel]};
  }
};

// With planes of one channel, a thread finishes a channel while it is in the cache.
template <class T>
BuiltKernel BuildPlanar(const Context& context, const Slabs& slabs, Pass<T> pass, KernelPlan plan) {
  const NormLoops<T> loops = NormLoops<T>::Get();
  const std::int64_t size = ElementCount(slabs.layout.dims);
  const WorkSplit split(context, slabs.length, 0.7 * static_cast<double>(size), plan);
  return MakeKernel(std::move(plan), [=, plane = slabs.inner,
                                      step = slabs.length * slabs.inner](const LaunchArgs& args) {
    const T* const x = pass.X(args);
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t channel = begin; channel < end; ++channel) {
        Coefficients<T> c = pass.Origins(args, channel, x[channel * plane]);
        double sum = 0;
        double dot = 0;
        for (std::int64_t at = channel * plane; at < size; at += step) {
          loops.add_moments({args.in<T>(0) + at, x + at, &c.shift, &c.mean, &sum, &dot}, plane);
        }
        c = pass.Finish(args, channel, c.mean, sum, dot);
        for (std::int64_t at = channel * plane; at < size; at += step) {
          loops.map({x + at, pass.Dy(args, at), args.out<T>() + at, &c.mean, &c.x_factor,
                     &c.dy_factor, &c.shift},
                    plane);
        }
      }
    });
    return Status();
  });
}

template <class T>
BuiltKernel BuildChannelsLast(const Context& context, const Slabs& slabs, Pass<T> pass,
                              KernelPlan plan) {
  const NormLoops<T> loops = NormLoops<T>::Get();
  const std::int64_t channels = slabs.length;
  const RowChunks chunks(slabs.outer, channels);
  const WorkSplit split(context, chunks.count(), 0.35 * static_cast<double>(slabs.outer * channels),
                        plan);
  plan.nanoseconds *= 2;
  const std::int64_t partials = 2 * chunks.count() * channels;
  plan.workspace = Bytes(partials * sizeof(double) + 4 * channels * sizeof(T));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    auto* const sums = static_cast<double*>(args.workspace);
    T* const mean = reinterpret_cast<T*>(sums + partials);
    T* const x_factor = mean + channels;
    T* const dy_factor = x_factor + channels;
    T* const shift = dy_factor + channels;
    const T* const x = pass.X(args);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const Coefficients<T> c = pass.Origins(args, channel, x[channel]);
      mean[channel] = c.mean;
      shift[channel] = c.shift;
    }
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t chunk = begin; chunk < end; ++chunk) {
        double* const sum = sums + 2 * chunk * channels;
        std::fill_n(sum, 2 * channels, 0);
        const std::int64_t at = chunks.Begin(chunk) * channels;
        loops.add_column_moments({args.in<T>(0) + at, x + at, shift, mean, sum, sum + channels},
                                 chunks.Begin(chunk + 1) - chunks.Begin(chunk), channels);
      }
    });
    chunks.AddPartials(sums, 2 * channels);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const Coefficients<T> c =
          pass.Finish(args, channel, mean[channel], sums[channel], sums[channels + channel]);
      mean[channel] = c.mean;
      x_factor[channel] = c.x_factor;
      dy_factor[channel] = c.dy_factor;
      shift[channel] = c.shift;
    }
    split.Run([&](std::int64_t begin, std::int64_t end) {
      const std::int64_t at = chunks.Begin(begin) * channels;
      loops.map_columns(
          {x + at, pass.Dy(args, at), args.out<T>() + at, mean, x_factor, dy_factor, shift},
          chunks.Begin(end) - chunks.Begin(begin), channels);
    });
    return Status();
  });
}

template <class T>
BuiltKernel BuildBatchNorm(const KernelRequest& request, const Context& context) {
  const bool gradient = request.node.op == kernel_op::kBatchNormGrad;
  const Slabs slabs = Slabs::Around(request.layouts[gradient ? 1 : 0], {1});
  const Pass<T> pass{gradient, static_cast<double>(slabs.outer * slabs.inner),
                     gradient ? 0 : request.node.Float("epsilon")};
  KernelPlan plan = DensePlan(request, "highway");
  plan.outputs[0] = slabs.layout;
  for (size_t i = 0; i < (gradient ? 2U : 1U); ++i) {
    plan.inputs[i] = slabs.layout;
    plan.reuses.push_back({0, i});
  }
  return slabs.inner == 1 ? BuildChannelsLast(context, slabs, pass, std::move(plan))
                          : BuildPlanar(context, slabs, pass, std::move(plan));
}

}  // namespace

KernelDef BatchNormKernel() {
  return {TakesWideFloat, BuildFloat<BuildBatchNorm<float>, BuildBatchNorm<double>>};
}

}  // namespace greenroom::cpu
