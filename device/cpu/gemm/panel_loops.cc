#include "device/cpu/gemm/panel_loops.h"

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/gemm/panel_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/gemm/panel_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

struct Float32Step {
  static constexpr int kLeftWords = 1;

  template <int kRows, int kVectors>
  static HWY_INLINE void Accumulate(const float* a, std::int64_t a_stride, const float* b,
                                    Vector<float> (&sums)[kRows][kVectors]) {
    Vector<float> right[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(Tag<float>(), b + v * tiles::kLanes);
    GR_FOR_EACH_SUM sums[r][v] = hn::MulAdd(Splat(a[r * a_stride]), right[v], sums[r][v]);
  }
};

PanelLoops MakePanelLoops() {
  return {tiles::kLanes, tiles::kWidth, tiles::kTileRows, Float32Step::kLeftWords,
          tiles::Multiply<Float32Step>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(PanelLoops)
#endif
