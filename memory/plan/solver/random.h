#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

namespace greenroom::solver {

// Draws that are the same with every standard library, which its distributions are not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t Below(std::uint64_t limit) { return engine_() % limit; }
  // From 0 up to, and not including, 1.
  double Fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace greenroom::solver
