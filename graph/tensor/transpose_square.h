#pragma once

#include <cstdint>
#include <cstring>

namespace greenroom {

// Transposes 4 x 4 elements of four bytes each, which need no alignment. The strides are those of
// the rows.
template <class T>
  requires(sizeof(T) == 4)
[[gnu::always_inline]] inline void TransposeSquare(const T* from, std::int64_t from_stride, T* to,
                                                   std::int64_t to_stride) {
  using Line = std::uint32_t __attribute__((vector_size(16)));
  Line in[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(Line));
  const Line even_low = __builtin_shufflevector(in[0], in[2], 0, 4, 1, 5);
  const Line even_high = __builtin_shufflevector(in[0], in[2], 2, 6, 3, 7);
  const Line odd_low = __builtin_shufflevector(in[1], in[3], 0, 4, 1, 5);
  const Line odd_high = __builtin_shufflevector(in[1], in[3], 2, 6, 3, 7);
  const Line out[] = {__builtin_shufflevector(even_low, odd_low, 0, 4, 1, 5),
                      __builtin_shufflevector(even_low, odd_low, 2, 6, 3, 7),
                      __builtin_shufflevector(even_high, odd_high, 0, 4, 1, 5),
                      __builtin_shufflevector(even_high, odd_high, 2, 6, 3, 7)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(Line));
}

}  // namespace greenroom
