#include "memory/plan/plan_verifier.h"

#include <algorithm>
#include <map>

#include "base/errors.h"

namespace greenroom {
namespace {

// Happens-before, from one vector clock for each segment.
class Order {
 public:
  Status Build(std::span<const VerifiedSegment> segments) {
    segments_ = segments;
    size_t streams = 0;
    for (const VerifiedSegment& segment : segments) streams = std::max(streams, segment.stream + 1);
    std::vector<size_t> latest(streams);
    for (const VerifiedSegment& segment : segments) {
      std::vector<size_t> clock(streams);
      for (const size_t earlier : segment.predecessors) {
        if (earlier >= clocks_.size())
          return Failed("segment {} waits for a later one", clocks_.size());
        for (size_t s = 0; s < streams; ++s) clock[s] = std::max(clock[s], clocks_[earlier][s]);
      }
      // A clock stands for a prefix of each stream only if each stream is a chain.
      if (clock[segment.stream] != latest[segment.stream]) {
        return Failed("segment {} does not wait for the one before it on its stream",
                      clocks_.size());
      }
      clock[segment.stream] = latest[segment.stream] = segment.end;
      segment_of_.resize(segment.end, clocks_.size());
      clocks_.push_back(std::move(clock));
    }
    return {};
  }

  size_t launches() const { return segment_of_.size(); }

  bool Before(size_t first, size_t second) const {
    return first < second &&
           first < clocks_[segment_of_[second]][segments_[segment_of_[first]].stream];
  }

 private:
  std::span<const VerifiedSegment> segments_;
  std::vector<size_t> segment_of_;
  std::vector<std::vector<size_t>>
      clocks_;  // By stream: one past the last launch known to be over.
};

Status CheckAlone(const VerifiedBuffer& buffer, const Order& order,
                  std::span<const VerifiedRegion> regions) {
  if (buffer.region >= regions.size() ||
      buffer.offset.count() % regions[buffer.region].alignment.count() != 0 ||
      buffer.offset + buffer.size > regions[buffer.region].size ||
      buffer.offset + buffer.size == Bytes::Unlimited()) {
    return Failed("{} is misaligned or outside the arena", Quoted(buffer.name));
  }
  for (const size_t use : buffer.uses) {
    if (use >= order.launches() ||
        (!buffer.given && use != buffer.uses[0] && !order.Before(buffer.uses[0], use))) {
      return Failed("{} may be read before it is written", Quoted(buffer.name));
    }
  }
  // Updates are uses too, so the nearest on either side stand for all.
  for (const size_t use : buffer.uses) {
    const auto [earlier_end, later] = std::ranges::equal_range(buffer.updates, use);
    if ((earlier_end != buffer.updates.begin() && !order.Before(*std::prev(earlier_end), use)) ||
        (later != buffer.updates.end() && !order.Before(use, *later))) {
      return Failed("{} may be in use while it is updated", Quoted(buffer.name));
    }
  }
  return {};
}

bool MayFollow(std::span<const VerifiedBuffer> buffers, const Order& order,
               const VerifiedBuffer& old, const VerifiedBuffer& next) {
  if (old.kept || next.given) return false;
  const bool in_place = next.overwrites == static_cast<size_t>(&old - buffers.data()) &&
                        old.offset == next.offset && old.size == next.size;
  return std::ranges::all_of(old.uses, [&](size_t use) {
    return order.Before(use, next.uses[0]) || (in_place && use == next.uses[0]);
  });
}

}  // namespace

Status VerifyPlan(std::span<const VerifiedSegment> segments,
                  std::span<const VerifiedBuffer> buffers,
                  std::span<const VerifiedRegion> regions) {
  Order order;
  GR_TRY(order.Build(segments));
  std::vector<const VerifiedBuffer*> by_birth;
  for (const VerifiedBuffer& buffer : buffers) {
    GR_TRY(CheckAlone(buffer, order, regions));
    if (!buffer.uses.empty() && !buffer.size.empty()) by_birth.push_back(&buffer);
  }
  std::ranges::sort(by_birth, {}, [](const VerifiedBuffer* buffer) {
    return buffer->given ? 0 : buffer->uses[0] + 1;
  });

  // From each address up to the next, who had it last. Earlier holders follow by transitivity.
  using Place = std::pair<size_t, Bytes>;
  std::map<Place, const VerifiedBuffer*> holders = {{Place(), nullptr}};
  const auto boundary = [&](Place place) {
    return holders.emplace(place, std::prev(holders.upper_bound(place))->second).first;
  };
  for (const VerifiedBuffer* const buffer : by_birth) {
    const auto end = boundary({buffer->region, buffer->offset + buffer->size});
    const auto begin = boundary({buffer->region, buffer->offset});
    for (auto held = begin; held != end; ++held) {
      if (held->second != nullptr && !MayFollow(buffers, order, *held->second, *buffer)) {
        return Failed("{} overlaps {}, which may still be in use", Quoted(buffer->name),
                      Quoted(held->second->name));
      }
    }
    holders.erase(std::next(begin), end);
    begin->second = buffer;
  }
  return {};
}

Status VerifyPlan(std::span<const VerifiedSegment> segments,
                  std::span<const VerifiedBuffer> buffers, Bytes arena, Bytes alignment) {
  const VerifiedRegion region{arena, alignment};
  return VerifyPlan(segments, buffers, {&region, 1});
}

}  // namespace greenroom
