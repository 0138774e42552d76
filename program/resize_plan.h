#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "program/kernel_recipe.h"
#include "program/program.h"

namespace greenroom {

// How a program's Sizes follow from the values of its symbols. It names only what can change.
//
// The arena keeps the order in which the planner stacked its buffers, and each rests on the highest
// of those below it. So sizes up to the planned ones never take more than the plan, and larger ones
// are as safe.
struct ResizePlan {
  static constexpr std::uint32_t kNoItem = 0xffffffff;

  struct Item {
    SlotId arena;
    OpenSize size;
    Bytes gap;
    ShortList<std::uint32_t> below;  // Earlier items.
  };
  struct MovingAddress {
    std::uint32_t index;
    std::uint32_t item;  // Or kNoItem.
    std::int64_t base;   // Where its buffer starts in that, or else in its slot.
    Dim offset;          // In the buffer, unless that is empty.
    Dim buffer_size;
  };

  std::shared_ptr<const Symbols> symbols;
  std::shared_ptr<const KernelRecipes> recipes;
  std::vector<std::pair<std::uint32_t, RecipeId>> launches;
  std::vector<Item> items;
  std::vector<MovingAddress> addresses;
  std::vector<std::pair<SlotId, OpenSize>> slots;
  std::vector<std::pair<SegmentId, OpenSize>> transfers;
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  // At kernel granularity: the launches in which each of the first device's scratch slots lives.
  std::vector<std::pair<SlotId, std::pair<size_t, size_t>>> lives;
};

// `program` has a ResizePlan. It takes time in proportion to the launches.
Sizes Resize(const Program& program, const SizeValues& values, const ResizedKernels& kernels);

}  // namespace greenroom
