#pragma once

#include <optional>

#include "memory/plan/solver/partial_packing.h"
#include "memory/plan/solver/random.h"

namespace greenroom::solver {

// An exact search for a packing under a given height. It builds from the bottom up: in a valley of
// the skyline, an item either goes on the floor or is barred from it. Sections that caused dead
// ends are decided first in later attempts.
// For one thread. `problem`, which PartialPacking must be able to hold, `random` and `effort` must
// outlive it.
class ValleySearch {
 public:
  struct Outcome {
    std::optional<Packing> packing;
    bool impossible = false;  // With neither, it gave up.
  };

  ValleySearch(const Problem& problem, std::vector<Pin> pins, Random& random, Effort& effort);

  // Starts afresh, with new preferences among the items, and gives up after `most_dead_ends`.
  // `height` is at least the problem's bound.
  Outcome Attempt(Height height, size_t most_dead_ends);

 private:
  using Level = PartialPacking::Level;

  // A run of sections with one floor, and higher floors or nothing to either side.
  struct Valley : Span {
    Level floor = 0;
    Level left = 0;
    Level right = 0;

    Level rim() const { return std::min(left, right); }
  };
  struct Choice {
    Valley valley;
    size_t section = 0;
    double urgency = 0;
  };
  struct Step {
    size_t mark = 0;
    Span reason;                // The sections that justify it.
    Span changed;               // The sections that it affects.
    std::optional<size_t> bet;  // The item that it placed, unless there was no choice.
  };

  void DrawPreferences();
  Outcome Descend(size_t most_dead_ends);
  std::optional<Span> Advance();
  std::optional<Span> Survey(const Valley& valley, Choice& best);
  std::optional<Span> Flood(const Valley& valley);
  size_t PickItem(const Choice& choice);
  std::optional<Span> Commit(Step step);
  bool Retreat(Span conflict);
  Span Surroundings(Span span) const;
  void Blame(size_t section);
  template <class Visit>
  void ForEachWithin(Span span, const Visit& visit);

  const Problem& problem_;
  Effort& effort_;
  Random& random_;
  PartialPacking partial_;
  bool complete_ = false;
  std::vector<Step> steps_;
  std::vector<double> preference_;
  double flush_bonus_ = 1;
  std::vector<double> blame_;
  // Changes from one section to the next, used within Survey.
  std::vector<Level> size_change_;
  std::vector<size_t> count_change_;
};

}  // namespace greenroom::solver
