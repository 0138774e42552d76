#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/pack_panels.h"

namespace greenroom::cpu {

// The pointwise convolution before a depthwise one. Its wide result is never whole in memory: each
// thread computes the lines that its windows reach into a ring, which stays in the cache.
// Immutable.
class Expansion {
 public:
  // The weights are input `weights`, and the bias is the next. It notes their packing in `plan`.
  Expansion(const KernelRequest& request, size_t weights, const WindowAxes& axes, KernelPlan& plan)
      : format_(request.input(0).dims[1]),
        clamp_{request.node.Float("expansion_low"), request.node.Float("expansion_high")},
        weights_(weights),
        channels_(request.input(weights).dims[0]),
        pixels_(axes[2].input),
        slots_(axes[1].taps) {
    plan.packings.push_back(PanelPacking(request, weights, kTapsThenChannels, format_));
  }

  void Pack(const Tensor& weights, WorkerPool& workers, float* to) const {
    PackPanels(weights, kTapsThenChannels, format_, workers, to);
  }

  // In elements. After the lines comes the number of the one in each slot.
  std::int64_t ring_size() const { return PaddedColumns(slots_ * line_size()) + 2 * slots_; }
  std::int64_t line_size() const { return pixels_ * channels_; }
  std::int64_t slots() const { return slots_; }
  void Clear(float* ring) const { std::fill_n(Held(ring), slots_, -1); }

  // Puts `line`, which counts on through the batch, into slot `line % slots()`.
  void Require(const LaunchArgs& args, std::int64_t line, float* ring) const {
    if (std::exchange(Held(ring)[line % slots_], line) == line) return;
    format_.Multiply({.rows = pixels_,
                      .columns = channels_,
                      .depth = format_.depth(),
                      .a = args.in<float>(0) + line * pixels_ * format_.depth(),
                      .a_stride = format_.depth(),
                      .b = args.in<float>(weights_),
                      .c = ring + line % slots_ * line_size(),
                      .c_stride = channels_,
                      .bias = args.in<float>(weights_ + 1),
                      .clamp = &clamp_});
  }

 private:
  std::int64_t* Held(float* ring) const {
    return reinterpret_cast<std::int64_t*>(ring + PaddedColumns(slots_ * line_size()));
  }

  PanelFormat format_;
  Clamp clamp_;
  size_t weights_;
  std::int64_t channels_;
  std::int64_t pixels_;  // Of a line.
  std::int64_t slots_;
};

}  // namespace greenroom::cpu
