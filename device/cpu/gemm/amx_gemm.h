// Matmuls of words of bfloat16 pairs, or of four bytes, on Intel's matrix registers, AMX.
#pragma once

#include <cstdint>

#include "device/cpu/gemm/panel_loops.h"

namespace greenroom::cpu::amx {

// A register holds this many rows of this many words. A panel is one register wide.
inline constexpr std::int64_t kSide = 16;
// How many columns' sums are finished at a time.
inline constexpr std::int64_t kSumsWidth = 4 * kSide;

// The first call asks Linux to let the process use the registers. It refuses while a thread has an
// alternate signal stack that is too small to hold them.
bool IsUsable();

// Writes `rows` rows of c from their sums, which are kSumsWidth apart.
using Finish = void (*)(const PanelGemm& product, const float* sums, std::int64_t row,
                        std::int64_t rows, std::int64_t column);

// Bytes are unsigned in a and signed in b, and their sums are int32.
enum class Elements : std::uint8_t { kBfloat16, kBytes };

// Leaves the registers unused, so that switching threads stays cheap.
void Multiply(const PanelGemm& product, Elements elements, Finish finish);

}  // namespace greenroom::cpu::amx
