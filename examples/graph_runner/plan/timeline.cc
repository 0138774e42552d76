#include "examples/graph_runner/plan/timeline.h"

#include <algorithm>

#include "base/text.h"
#include "memory/plan/plan_verifier.h"

namespace greenroom::runner {

Timeline::Timeline(const std::vector<PlanPicture::Buffer>& buffers) {
  for (const PlanPicture::Buffer& buffer : buffers)
    times_.insert(times_.end(), {buffer.lower, buffer.upper});
  if (times_.empty()) times_.push_back(0);
  std::ranges::sort(times_);
  times_.erase(std::ranges::unique(times_).begin(), times_.end());

  std::vector<Bytes> ending(times_.size());
  live_.resize(times_.size());
  for (const PlanPicture::Buffer& buffer : buffers) {
    if (buffer.lower == buffer.upper) continue;
    live_[IndexOf(buffer.lower)] += buffer.size;
    ending[IndexOf(buffer.upper)] += buffer.size;
  }
  for (size_t i = 1; i < live_.size(); ++i) {
    const Bytes before = live_[i - 1];
    live_[i] += before == Bytes::Unlimited() ? before : before - ending[i];
    if (live_[i] > live_[peak_]) peak_ = i;
  }
}

size_t Timeline::IndexOf(size_t time) const {
  return std::ranges::lower_bound(times_, time) - times_.begin();
}

Status Verify(const PlanPicture& plan, const Timeline& timeline, Bytes alignment) {
  // One stream, with a launch for each stretch between two times.
  const VerifiedSegment everything{.end = timeline.times().size()};
  std::vector<VerifiedBuffer> buffers;
  for (const PlanPicture::Buffer& buffer : plan.buffers) {
    decltype(VerifiedBuffer::uses) uses;
    const size_t first = timeline.IndexOf(buffer.lower);
    const size_t end = timeline.IndexOf(buffer.upper);
    if (end > first) uses.push_back(first);
    if (end > first + 1) uses.push_back(end - 1);
    if (uses.empty()) continue;
    buffers.push_back({.name = buffer.name,
                       .offset = buffer.offset,
                       .size = buffer.size,
                       .uses = std::move(uses)});
  }
  return VerifyPlan({&everything, 1}, buffers, plan.arena, alignment);
}

double RatioToBound(const PlanPicture& plan) {
  if (plan.lower_bound.empty()) return 1;
  return static_cast<double>(plan.arena.count()) / static_cast<double>(plan.lower_bound.count());
}

std::vector<std::pair<std::string, std::string>> Summarize(const PlanPicture& plan) {
  std::vector<std::pair<std::string, std::string>> rows = {
      {"buffers", std::to_string(plan.buffers.size())},
      {"arena", Exactly(plan.arena)},
      {"lower bound", Exactly(plan.lower_bound)},
      {"gap", plan.arena <= plan.lower_bound ? "none"
                                             : Format("{:.3f}%, {}", 100 * (RatioToBound(plan) - 1),
                                                      Exactly(plan.arena - plan.lower_bound))}};
  rows.insert(rows.end(), plan.facts.begin(), plan.facts.end());
  return rows;
}

std::string Exactly(Bytes size) {
  if (size < Bytes::KiB(1)) return size.ToString();
  return Format("{} ({} bytes)", size.ToString(), size.count());
}

}  // namespace greenroom::runner
