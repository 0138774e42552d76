// Reading and writing all of a range of an open file. Both return an errno, or 0, and raise no
// signal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace greenroom {

int ReadAt(int descriptor, std::uint64_t offset, std::span<std::byte> to);
int WriteAt(int descriptor, std::uint64_t offset, std::span<const std::byte> from);

// Whether the process may write up to `end` in a file. Going past that raises a signal, even within
// a file that is long enough.
bool WithinFileLimit(std::uint64_t end);

}  // namespace greenroom
