// The execution of kernels: positions, barriers, shuffles, limits and number formats.
#include <cmath>
#include <numeric>

#include "tests/emulated_cuda/float_formats.h"
#include "tests/emulated_cuda/test_rig.h"

namespace greenroom::cuda {
namespace {

std::vector<float> Counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TEST_CASE("shared memory, barriers and shuffles sum a block in either order of threads") {
  for (const std::uint64_t seed : {0, 1}) {
    for (const unsigned threads : {32, 96, 1024}) {
      TestRig rig({.delay_seed = seed});
      const std::vector<float> values = Counting(3 * threads);
      float* out = rig.Allocate(values.size());
      Must(rig.Launch("TestBlockSum", rig.first, {rig.Upload(values), out}, 3, threads));
      std::vector<float> expected;
      for (auto block = values.begin(); block != values.end(); block += threads) {
        expected.insert(expected.end(), threads, std::accumulate(block, block + threads, 0.0F));
      }
      CHECK(rig.Download(out, values.size()) == expected);
    }
  }
}

TEST_CASE("a shuffle stays within its group of lanes") {
  TestRig rig;
  float* out = rig.Allocate(32);
  Must(rig.Launch("TestGroups", rig.first, {nullptr, out}, 1));
  CHECK(rig.Download(out, 32) == std::vector<float>{3,  3,  3,  3,  3,  3,  3,  3,  11, 11, 11,
                                                    11, 11, 11, 11, 11, 18, 19, 20, 21, 22, 23,
                                                    22, 23, 26, 27, 28, 29, 30, 31, 30, 31});
}

TEST_CASE("a launch has three dimensions, each with its limit") {
  TestRig rig;
  TestParameters parameters{nullptr, rig.Allocate(720)};
  void* arguments[] = {&parameters};
  const auto launch = [&](unsigned grid_y, unsigned block_x, unsigned block_z) {
    return rig.api.cuLaunchKernel(rig.Function("TestPosition"), 2, grid_y, 2, block_x, 3, block_z,
                                  0, rig.first, arguments, nullptr);
  };
  Must(launch(3, 5, 4));
  CHECK(rig.Download(parameters.out, 720) == Counting(720));
  CHECK(launch(65536, 1, 1) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch(0, 1, 1) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch(1, 342, 1) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch(1, 1, 65) == CUDA_ERROR_INVALID_VALUE);
  CHECK(rig.Reported("too large"));
  Must(rig.Launch("TestAdd", rig.first, {}, 1, 64));
  CHECK(rig.Launch("TestAdd", rig.first, {}, 1, 65) == CUDA_ERROR_INVALID_VALUE);
  CHECK(rig.Reported("__launch_bounds__"));
}

TEST_CASE("a kernel that depends on the order of its threads changes with the seed") {
  const auto last_writer = [](std::uint64_t seed) {
    TestRig rig({.delay_seed = seed});
    float* out = rig.Allocate(1);
    Must(rig.Launch("TestLastWriter", rig.first, {nullptr, out}));
    return rig.Download(out, 1)[0];
  };
  CHECK(last_writer(1) != last_writer(2));
}

TEST_CASE("divergent barriers and bad masks are faults") {
  const std::pair<const char*, const char*> kernels[] = {{"TestSkippedBarrier", "divergent"},
                                                         {"TestTwoBarriers", "divergent"},
                                                         {"TestMaskWithoutSelf", "leaves out"},
                                                         {"TestMaskTooWide", "wait at a barrier"},
                                                         {"TestExitedSource", "takes no part"}};
  for (const std::uint64_t seed : {0, 1}) {
    for (const auto& [name, text] : kernels) {
      TestRig rig({.delay_seed = seed});
      Must(rig.Launch(name, rig.first, {}, 1, 64));
      CHECK(rig.api.cuStreamSynchronize(rig.first) == CUDA_ERROR_ILLEGAL_INSTRUCTION);
      CHECK(rig.Reported(text));
    }
  }
}

TEST_CASE("float16 conversions agree with the compiler's at every value and every tie") {
  int wrong = 0;
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits));
    if (std::isnan(value)) {
      wrong += !std::isnan(Float16BitsToFloat(bits)) || FloatToFloat16Bits(value) != 0x7fff;
      continue;
    }
    wrong += std::bit_cast<int>(Float16BitsToFloat(bits)) != std::bit_cast<int>(value);
    const float half_step = std::ldexp(1.0F, std::max<int>(bits >> 10 & 31, 1) - 26);
    const float tie = value + std::copysign(half_step, value);
    for (const float x : {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)}) {
      wrong += FloatToFloat16Bits(x) != std::bit_cast<std::uint16_t>(static_cast<_Float16>(x));
    }
  }
  CHECK(wrong == 0);
  CHECK(FloatToBFloat16Bits(1 + 0x1p-8F) == 0x3f80);
  CHECK(FloatToBFloat16Bits(1 + 0x3p-8F) == 0x3f82);
}

}  // namespace
}  // namespace greenroom::cuda
