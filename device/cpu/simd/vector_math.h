// float32 loops, compiled for several instruction sets and chosen at run time.
#pragma once

#include <cstddef>
#include <string_view>

namespace greenroom::cpu {

std::string_view VectorTargetName();

// Softmax, or its logarithm, of each of `rows` rows of `length` elements. `out` may be `in`.
void SoftmaxRows(const float* in, float* out, size_t rows, size_t length, bool log);

}  // namespace greenroom::cpu
