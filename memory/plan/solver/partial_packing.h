#pragma once

#include <limits>
#include <optional>
#include <span>

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/problem.h"

namespace greenroom::solver {

// An item that has to lie at this offset.
struct Pin {
  size_t item = 0;
  Height offset = 0;
};

// The lower part of a packing, what follows from it for the other items, and a way back.
// For one thread. `problem` and `effort` must outlive it.
class PartialPacking {
 public:
  // Twice a height. One more means "somewhere above that height, on an item not yet placed".
  using Level = std::uint64_t;
  static constexpr Level kDone = std::numeric_limits<Level>::max();

  // Whether the tables for `problem` are small enough, and its levels representable.
  static bool CanHold(const Problem& problem);

  // The pinned items must not overlap each other.
  PartialPacking(const Problem& problem, std::vector<Pin> pins, Effort& effort);

  // Begins a packing under `ceiling`. Settle comes next.
  void Start(Level ceiling);
  // Undoes everything, and frees what that took.
  void Clear();

  Level ceiling() const { return ceiling_; }
  bool pinned(size_t item) const { return pinned_[item]; }
  // The lowest level that an item can still take; kDone once it is placed.
  Level lowest(size_t item) const { return lowest_[item]; }
  // The least of those in a section.
  Level floor(size_t section) const { return floor_[section]; }
  // The size still to place in a section, doubled like a level.
  Level remaining(size_t section) const { return remaining_[section]; }
  // Whether an item still to place lives both in `section` and in the one before it.
  bool joined(size_t section) const { return crossing_[section] > 0; }
  const std::vector<Height>& offsets() const { return offsets_; }

  // Puts an item at its lowest level, which is the floor of all its sections.
  void Place(size_t item);
  // Lifts an item to `level`, and further if a pinned item is in its way there.
  void Raise(size_t item, Level level);
  // The sections of the items that changed since the last call of Settle.
  Span changed() const { return changed_; }
  // Updates the floors. Gives a section whose items no longer fit under the ceiling, if there is
  // one.
  std::optional<size_t> Settle();

  size_t Mark() const { return trail_.size(); }
  void UndoTo(size_t mark);

 private:
  static constexpr Span kNowhere = {std::numeric_limits<size_t>::max(), 0};

  void Set(std::uint64_t& cell, std::uint64_t value) {
    trail_.emplace_back(&cell, cell);
    cell = value;
  }
  void SetLowest(size_t item, Level level);
  std::span<const std::uint32_t> LiveIn(size_t section) const {
    return {live_.data() + live_from_[section], live_.data() + live_from_[section + 1]};
  }

  const Problem& problem_;
  Effort& effort_;
  std::vector<Pin> pins_;  // From the lowest up.
  std::vector<bool> pinned_;
  Level ceiling_ = 0;
  std::vector<size_t> live_from_;
  std::vector<std::uint32_t> live_;
  std::vector<Level> lowest_;
  std::vector<Level> floor_;
  std::vector<Level> remaining_;
  std::vector<std::uint64_t> crossing_;
  std::vector<std::uint32_t>
      witness_;  // For each section, an item that was last seen at its floor.
  std::vector<Height> offsets_;
  std::vector<std::pair<std::uint64_t*, std::uint64_t>> trail_;
  Span changed_ = kNowhere;
  std::optional<size_t> too_high_;  // A section of an item that was raised through the ceiling.
};

}  // namespace greenroom::solver
