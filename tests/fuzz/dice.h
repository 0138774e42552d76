#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <limits>
#include <random>

namespace greenroom::fuzz {

// All the choices of one trial. The same seed gives the same ones with any standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  // 0 if `count` is.
  int Below(size_t count) { return count == 0 ? 0 : static_cast<int>(random_() % count); }
  bool OneIn(size_t count) { return Below(count) == 0; }

  // `items` is not empty.
  template <class Items>
  decltype(auto) Pick(Items& items) {
    return items[Below(std::size(items))];
  }

  // Mostly small, and otherwise at the edge of some type or limit.
  std::int64_t Integer() {
    if (!OneIn(4)) return Below(9) - 2;
    const std::int64_t edge = std::numeric_limits<std::int64_t>::max() >> Pick(kShifts);
    const std::int64_t near = edge - Below(2);
    return OneIn(3) ? ~near : near + (edge >> 62 == 0 ? 1 : 0);
  }

  float Real() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kOdd = {Limits::infinity(),
                                 Limits::quiet_NaN(),
                                 Limits::max(),
                                 Limits::denorm_min(),
                                 1e-9F,
                                 1e9F,
                                 0.0F};
    const float magnitude = OneIn(2) ? Pick(kOdd) : static_cast<float>(Below(40)) / 8;
    return OneIn(3) ? -magnitude : magnitude;
  }

 private:
  static constexpr std::array kShifts = {0, 0, 1, 17, 23, 31, 32, 33, 43, 47, 53, 55, 58};

  std::mt19937_64 random_;
};

}  // namespace greenroom::fuzz
