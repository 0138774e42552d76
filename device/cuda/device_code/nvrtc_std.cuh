// NVRTC has no standard library. This is as much of one as a chain's headers name.
#pragma once

namespace std {

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

template <class T>
class optional;
class string_view;

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class T>
inline constexpr bool is_same_v<T, T> = true;

// These four are asked of numbers alone.
template <class T>
inline constexpr bool is_arithmetic_v = true;
template <class T>
inline constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <class T>
inline constexpr bool is_integral_v = !is_floating_point_v<T>;
template <class T>
inline constexpr bool is_signed_v = static_cast<T>(-1) < static_cast<T>(1);

template <bool kCondition, class Then, class Otherwise>
struct conditional {
  using type = Then;
};
template <class Then, class Otherwise>
struct conditional<false, Then, Otherwise> {
  using type = Otherwise;
};
template <bool kCondition, class Then, class Otherwise>
using conditional_t = typename conditional<kCondition, Then, Otherwise>::type;

}  // namespace std
