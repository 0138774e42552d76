// The counter-based generator of training_ops.h, for the host and for CUDA kernels. It is
// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include <cstdint>

#include "graph/kernel_ops/host_device.h"

namespace greenroom {

struct PhiloxBlock {
  std::uint32_t words[4];
};

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr std::uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr std::uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr std::uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

GR_HOST_DEVICE inline PhiloxBlock Philox(PhiloxBlock block, std::uint32_t key0,
                                         std::uint32_t key1) {
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t first = std::uint64_t{kPhiloxMultiplier0} * block.words[0];
    const std::uint64_t second = std::uint64_t{kPhiloxMultiplier1} * block.words[2];
    block = {{static_cast<std::uint32_t>(second >> 32) ^ block.words[1] ^ key0,
              static_cast<std::uint32_t>(second),
              static_cast<std::uint32_t>(first >> 32) ^ block.words[3] ^ key1,
              static_cast<std::uint32_t>(first)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return block;
}

// The draws of one op in one step.
struct RandomStream {
  std::uint32_t seed_low;
  std::uint32_t seed_high;
  std::uint32_t stream;
  std::uint32_t counter;

  // `key` is the op's input: a seed and a counter.
  GR_HOST_DEVICE static RandomStream Of(const std::int64_t* key, std::uint32_t stream) {
    const auto seed = static_cast<std::uint64_t>(key[0]);
    return {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32), stream,
            static_cast<std::uint32_t>(key[1])};
  }

  // The words of the elements at positions 4 * index to 4 * index + 3.
  GR_HOST_DEVICE PhiloxBlock Block(std::uint64_t index) const {
    return Philox({{static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32),
                    stream, counter}},
                  seed_low, seed_high);
  }

  GR_HOST_DEVICE static float DrawOf(std::uint32_t word) {
    return static_cast<float>(word >> 8) * 0x1p-24F;
  }

  GR_HOST_DEVICE float Draw(std::uint64_t position) const {
    return DrawOf(Block(position / 4).words[position % 4]);
  }
};

// What Dropout multiplies an element by. T is the type that it computes in.
template <class T>
GR_HOST_DEVICE T DropoutFactor(float draw, float ratio) {
  return draw >= ratio ? T{1} / (T{1} - static_cast<T>(ratio)) : T{0};
}

}  // namespace greenroom
