// Checks what a C caller passes: pointers, arrays, and structs that begin with their size.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"

// Returns an error from the enclosing function if the argument is null.
#define GR_NOT_NULL(argument)                                                             \
  do {                                                                                    \
    if ((argument) == nullptr) return ::greenroom::InvalidArgument(#argument " is null"); \
  } while (false)

namespace greenroom::c {

// Far more than any graph has, so that a count which was never set is refused.
inline constexpr size_t kMostItems = size_t{1} << 24;

template <class T>
Result<std::span<T>> Array(T* items, size_t count, std::string_view name) {
  if (count > kMostItems) return InvalidArgument("{} has {} items, too many", name, count);
  if (items == nullptr && count > 0) return InvalidArgument("{} is null", name);
  return std::span<T>(items, count);
}

inline Result<std::vector<std::string>> Strings(const char* const* items, size_t count,
                                                std::string_view name) {
  GR_ASSIGN(const auto strings, Array(items, count, name));
  if (std::ranges::count(strings, nullptr) > 0) return InvalidArgument("{} holds a null", name);
  return std::vector<std::string>(strings.begin(), strings.end());
}

inline Status CheckStructSize(size_t size, std::string_view name) {
  constexpr size_t kLargest = 4096;
  if (size >= sizeof size && size % sizeof size == 0 && size <= kLargest) return {};
  return InvalidArgument("the size of a {} is given as {}; set it to sizeof({})", name, size, name);
}

// The caller's struct as this library knows it. What an older caller lacks, or a null pointer, is
// zero. A newer caller's fields must be zero, since they could not be honoured.
template <class T>
Result<T> ReadStruct(const T* from, std::string_view name) {
  T known{};
  if (from == nullptr) return known;
  size_t size = 0;
  std::memcpy(&size, from, sizeof size);
  GR_TRY(CheckStructSize(size, name));
  const std::string_view bytes(reinterpret_cast<const char*>(from), size);
  if (bytes.find_first_not_of('\0', sizeof(T)) != std::string_view::npos) {
    return Unsupported("a {} sets fields that this library is too old to know", name);
  }
  std::memcpy(&known, from, std::min(size, sizeof(T)));
  return known;
}

// Fills as much as the caller's struct has, with zeros where this library knows less.
template <class T>
Status WriteStruct(T value, T* to, std::string_view name) {
  std::memcpy(&value.size, to, sizeof value.size);
  GR_TRY(CheckStructSize(value.size, name));
  std::memset(to, 0, value.size);
  std::memcpy(to, &value, std::min(value.size, sizeof(T)));
  return {};
}

template <class T>
Result<std::vector<T>> ReadList(const T* first, std::string_view name) {
  constexpr size_t kLongest = 65'536;
  std::vector<T> items;
  for (const T* item = first; item != nullptr; item = items.back().next) {
    if (items.size() == kLongest) return InvalidArgument("a list of {} has no end", name);
    GR_ASSIGN(items.emplace_back(), ReadStruct(item, name));
  }
  return items;
}

// What a callback of the host's or of a plug-in's returned.
inline Status CallbackStatus(const char* message) {
  return message == nullptr ? Status() : Failed("{}", Printable(message));
}

}  // namespace greenroom::c
