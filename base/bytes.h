#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace greenroom {

// A number of bytes. Sums saturate, so a total that is too large stays too large.
class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(std::uint64_t count) : count_(count) {}
  static constexpr Bytes KiB(std::uint64_t count) { return Bytes(count << 10); }
  static constexpr Bytes MiB(std::uint64_t count) { return Bytes(count << 20); }
  static constexpr Bytes Unlimited() { return Bytes(std::numeric_limits<std::uint64_t>::max()); }

  // Reads "4096", "512MiB", "1.5 GiB" or "2GB". K, M, G and T alone are binary units.
  static Result<Bytes> Parse(std::string_view text);

  constexpr std::uint64_t count() const { return count_; }
  constexpr bool empty() const { return count_ == 0; }

  constexpr Bytes RoundedUpTo(Bytes unit) const {
    return *this + Bytes((unit.count_ - count_ % unit.count_) % unit.count_);
  }

  // Such as "97.5 MiB". Rounded up, so that a budget copied from a message is enough.
  std::string ToString() const;

  friend constexpr auto operator<=>(Bytes, Bytes) = default;
  friend constexpr Bytes operator+(Bytes a, Bytes b) {
    const std::uint64_t sum = a.count_ + b.count_;
    return sum < a.count_ ? Unlimited() : Bytes(sum);
  }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return Bytes(a.count_ - b.count_); }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }

 private:
  std::uint64_t count_ = 0;
};

// The few largest of some named sizes, as in "weights 97.5 MiB, outputs 4 KiB", for a report.
std::string ListLargest(std::vector<std::pair<Bytes, std::string>> sizes);

}  // namespace greenroom
