#pragma once

#include <optional>

#include "memory/plan/solver/effort.h"
#include "memory/plan/solver/problem.h"
#include "memory/plan/solver/random.h"

namespace greenroom::solver {

// The first placement: on the skyline, the largest areas first. It takes near-linear time.
Packing PlaceFirst(const Problem& problem);

// Runs a greedy placer again and again, and moves the items that ended too high forward in its
// order. When that stops helping, it starts over from another order.
// For one thread. `problem`, `random` and `effort` must outlive it.
class SqueakyWheel {
 public:
  // Wheels with different numbers for `first_recipe` start differently.
  SqueakyWheel(const Problem& problem, size_t first_recipe, Random& random, Effort& effort);

  // One run of the placer. It may be worse than earlier ones, or be cut short.
  std::optional<Packing> Turn(Height goal);

 private:
  void StartOver();

  const Problem& problem_;
  Random& random_;
  Effort& effort_;
  std::vector<Height> peak_;  // For each item, the largest load in its life.
  std::vector<double> priority_;
  size_t next_recipe_;
  bool first_fit_ = false;
  double push_ = 0;
  Height best_ = 0;  // Since it last started over.
  size_t patience_ = 0;
  size_t turns_left_ = 0;
};

}  // namespace greenroom::solver
