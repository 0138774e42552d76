#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/status.h"
#include "memory/plan/plan_picture.h"

namespace greenroom::runner {

// The times at which a buffer begins or ends, and the bytes that are live from each to the next.
class Timeline {
 public:
  explicit Timeline(const std::vector<PlanPicture::Buffer>& buffers);

  const std::vector<size_t>& times() const { return times_; }  // Ascending; never empty.
  // Unlimited from the first sum that overflows.
  const std::vector<Bytes>& live() const { return live_; }
  size_t IndexOf(size_t time) const;
  size_t peak() const { return peak_; }  // The index of the first time with the most live bytes.

 private:
  std::vector<size_t> times_;
  std::vector<Bytes> live_;
  size_t peak_ = 0;
};

// Puts `plan`, whose buffers made `timeline`, through the engine's verifier.
Status Verify(const PlanPicture& plan, const Timeline& timeline, Bytes alignment);

// The arena over the lower bound.
double RatioToBound(const PlanPicture& plan);

// The rows that the text and the page show about a plan: its size, bound, gap and own facts.
std::vector<std::pair<std::string, std::string>> Summarize(const PlanPicture& plan);

// Such as "1 MiB (1048576 bytes)".
std::string Exactly(Bytes size);

}  // namespace greenroom::runner
