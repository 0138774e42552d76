#include "device/cuda/kernels/make_geometry.h"

#include <bit>

#include "device/cuda/device_code/line_parameters.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom::cuda {

// Granlund and Montgomery's method: the reciprocal, rounded up to 33 bits of which the first is 1.
Divisor MakeDivisor(std::int64_t value) {
  if (value >> 31 != 0) return {value};
  const auto divisor = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  const std::uint64_t excess = (std::uint64_t{1} << shift) - divisor;
  return {value, static_cast<std::uint32_t>((excess << 32) / divisor + 1), shift};
}

Groups MakeGroups(std::int64_t elements, std::int64_t row_length, int lanes) {
  const std::int64_t per_row = DivideRoundingUp(row_length, lanes);
  return {elements / row_length * per_row, MakeDivisor(per_row), row_length, lanes};
}

Teams MakeTeams(const Slabs& slabs, int lanes, std::int64_t most_vectors) {
  const auto width = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::min<std::int64_t>(slabs.inner, kWarpThreads))));
  const std::int64_t wanted = DivideRoundingUp(slabs.length, lanes * kHeldVectors);
  const auto members = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(wanted, kBlockThreads / width))));
  const std::int64_t per_round = members * lanes;
  const std::int64_t part_length =
      per_round * std::min(most_vectors, DivideRoundingUp(slabs.length, per_round));
  const std::int64_t parts = DivideRoundingUp(slabs.length, part_length);
  return {.lines = slabs.outer * parts * slabs.inner,
          .length = slabs.length,
          .part_length = part_length,
          .parts = MakeDivisor(parts),
          .inner = MakeDivisor(slabs.inner),
          .width = width,
          .members = members};
}

void AlignAxesToLast(std::span<Layout> layouts) {
  const Dims order = layouts.back().MemoryOrder();
  for (Layout& layout : layouts) layout = layout.Transposed(order);
  MergeAxes(layouts);
}

}  // namespace greenroom::cuda
