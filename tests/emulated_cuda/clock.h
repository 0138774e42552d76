// A vector clock: for each stream, how many of its operations lie before some point.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace greenroom::cuda::emulated {

// An operation's position in its stream, from 1.
using Tick = std::uint64_t;

class Clock {
 public:
  Tick operator[](std::size_t stream) const { return stream < ticks_.size() ? ticks_[stream] : 0; }

  void Set(std::size_t stream, Tick tick) {
    if (stream >= ticks_.size()) ticks_.resize(stream + 1);
    ticks_[stream] = tick;
  }

  void Join(const Clock& other) {
    if (other.ticks_.size() > ticks_.size()) ticks_.resize(other.ticks_.size());
    for (std::size_t i = 0; i < other.ticks_.size(); ++i) {
      ticks_[i] = std::max(ticks_[i], other.ticks_[i]);
    }
  }

  // Whether all that lies before `other` lies before this too.
  bool Covers(const Clock& other) const {
    for (std::size_t i = 0; i < other.ticks_.size(); ++i) {
      if ((*this)[i] < other.ticks_[i]) return false;
    }
    return true;
  }

 private:
  std::vector<Tick> ticks_;
};

}  // namespace greenroom::cuda::emulated
