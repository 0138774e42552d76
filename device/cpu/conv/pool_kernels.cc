// Pools and their gradients, with the channels last.

#include <limits>

#include "device/cpu/conv/pool_loops.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/runtime/kernels.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

bool IsGradient(const Node& node) {
  return node.op == kernel_op::kMaxPoolGrad || node.op == kernel_op::kAveragePoolGrad;
}

bool SupportsPool(const Graph& graph, const Node& node) {
  const Dims& dims = graph.type(IsGradient(node) ? node.outputs[0] : node.inputs[0]).dims;
  return TakesWideFloat(graph, node) && dims.size() <= 5 &&
         ElementCount(Dims(dims.begin() + 2, dims.end())) <=
             std::numeric_limits<std::int32_t>::max();
}

struct Pool {
  WindowAxes axes;
  std::int64_t channels;
  bool counts_padding;

  std::int64_t InputSize() const { return InputCount(axes) * channels; }
  std::int64_t Rows() const { return axes[0].output * axes[1].output; }

  // Calls `visit(window, offset)` for `width` channels of each window in one row of the outputs.
  // Rows count on from image to image, and `offset` is the window's in the outputs.
  template <class Visitor>
  void ForEachWindow(std::int64_t row, std::int64_t width, const Visitor& visit) const {
    PoolWindow window{.channels = channels, .width = width};
    std::int64_t position[] = {row / axes[1].output % axes[0].output, row % axes[1].output, 0};
    for (; position[2] < axes[2].output; ++position[2]) {
      window.first = 0;
      window.divisor = 1;
      std::int64_t stride = 1;
      for (size_t i = 3; i-- > 0; stride *= axes[i].input) {
        const auto [begin, end] = axes[i].TapsInside(position[i]);
        window.counts[i] = end - begin;
        window.steps[i] = axes[i].dilation * stride;
        if (begin < end) window.first += axes[i].InputAt(position[i], begin) * stride;
        // A window of over 2^62 taps is nearly all padding, and averages to 0 either way.
        if (__builtin_mul_overflow(window.divisor, counts_padding ? axes[i].taps : end - begin,
                                   &window.divisor)) {
          window.divisor = std::numeric_limits<std::int64_t>::max();
        }
      }
      visit(window, (row * axes[2].output + position[2]) * channels);
    }
  }
};

template <class T>
BuiltKernel BuildPool(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const Dims& x = IsGradient(node) ? request.output().dims : request.input(0).dims;
  const Dims& y = IsGradient(node) ? request.input(0).dims : request.output().dims;
  const Pool pool{ReadWindowAxes(node, x, y), x[1], node.Int("count_include_pad") != 0};
  const PoolLoops<T> loops = PoolLoops<T>::Get();
  KernelPlan plan{"highway", {}, {Layout::ChannelsLast(request.output().dims)}};
  for (const Layout& input : request.layouts)
    plan.inputs.push_back(Layout::ChannelsLast(input.dims));
  double nanoseconds = static_cast<double>(ElementCount(y)) / 8;
  for (const WindowAxis& axis : pool.axes) {
    nanoseconds *= static_cast<double>(std::min(axis.taps, axis.input));
  }

  if (!IsGradient(node)) {
    const WorkSplit split(context, x[0] * pool.Rows(), nanoseconds, plan);
    const auto forward = [&]<class Out>(void (*loop)(const PoolWindow&, const T*, Out*)) {
      return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
        split.Run([&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t row = begin; row < end; ++row) {
            const T* const image = args.in<T>(0) + row / pool.Rows() * pool.InputSize();
            pool.ForEachWindow(row, pool.channels, [&](const PoolWindow& window, std::int64_t at) {
              loop(window, image, args.out<Out>() + at);
            });
          }
        });
        return Status();
      });
    };
    if (node.op == kernel_op::kMaxPoolIndices) return forward(loops.max_indices);
    return forward(node.op == kernel_op::kMaxPool ? loops.max : loops.average);
  }

  // Windows overlap, so a thread takes some channels of a whole image.
  constexpr std::int64_t kStrip = 128;
  const std::int64_t strips = CeilDiv(pool.channels, kStrip);
  const WorkSplit split(context, x[0] * strips, 3 * nanoseconds, plan);
  const bool largest = node.op == kernel_op::kMaxPoolGrad;
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t item = begin; item < end; ++item) {
        const std::int64_t image = item / strips;
        const std::int64_t channel = item % strips * kStrip;
        const std::int64_t width = std::min(kStrip, pool.channels - channel);
        const std::int64_t first = image * pool.InputSize() + channel;
        T* const dx = args.out<T>() + first;
        for (std::int64_t at = 0; at < pool.InputSize(); at += pool.channels) {
          std::fill_n(dx + at, width, 0);
        }
        for (std::int64_t row = image * pool.Rows(); row < (image + 1) * pool.Rows(); ++row) {
          pool.ForEachWindow(row, width, [&](const PoolWindow& window, std::int64_t at) {
            const T* const dy = args.in<T>(0) + at + channel;
            if (largest) return loops.max_gradient(window, dy, args.in<T>(1) + first, dx);
            loops.average_gradient(window, dy, dx);
          });
        }
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef PoolKernel() { return {SupportsPool, BuildFloat<BuildPool<float>, BuildPool<double>>}; }

}  // namespace greenroom::cpu
