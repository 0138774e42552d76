// Sizes that may be open: known as formulas of a few symbols, and as numbers only in a run.
//
// An open size has a hint, which is its value at the sizes that compilation began from. A
// comparison that cannot be proved follows the hints, and leaves a guard in the size's Symbols. So
// whatever is built from the answers holds for all sizes that pass the guards. Where a comparison
// only selects a shortcut, use the Known functions, which leave none.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/tensor/layout.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom {

struct SizeExpr;

// Its Symbols must outlive an open one. Arithmetic saturates, and division rounds down.
class Dim {
 public:
  constexpr Dim() = default;
  template <std::integral T>
  constexpr Dim(T value) : value_(static_cast<std::int64_t>(value)) {}  // NOLINT(*-explicit-*)
  explicit Dim(const SizeExpr* expr) : expr_(expr) {}

  bool is_fixed() const { return expr_ == nullptr; }
  const SizeExpr* expr() const { return expr_; }
  std::int64_t hint() const { return is_fixed() ? value_ : OpenHint(); }
  // The hint, with a guard that it stays so. Another size then needs another compilation.
  std::int64_t Fix() const;

  friend Dim operator+(Dim a, Dim b);
  friend Dim operator*(Dim a, Dim b);
  friend Dim operator/(Dim a, Dim b);
  friend Dim operator-(Dim a) { return a * -1; }
  friend Dim operator-(Dim a, Dim b) { return a + -b; }
  friend Dim operator%(Dim a, Dim b) { return a - a / b * b; }
  Dim& operator+=(Dim other) { return *this = *this + other; }
  Dim& operator-=(Dim other) { return *this = *this - other; }
  Dim& operator*=(Dim other) { return *this = *this * other; }

  friend bool operator==(Dim a, Dim b) {
    return a.is_fixed() && b.is_fixed() ? a.value_ == b.value_ : DecideEqual(a, b);
  }
  friend bool operator>=(Dim a, Dim b) {
    return a.is_fixed() && b.is_fixed() ? a.value_ >= b.value_ : DecideAtLeast(a, b);
  }
  friend bool operator<=(Dim a, Dim b) { return b >= a; }
  friend bool operator<(Dim a, Dim b) { return !(a >= b); }
  friend bool operator>(Dim a, Dim b) { return !(b >= a); }

  // Messages show the hint, since they come from a compilation for the run that fails.
  friend std::int64_t format_as(Dim dim) { return dim.hint(); }  // NOLINT(*-identifier-naming)

 private:
  std::int64_t OpenHint() const;
  static bool DecideEqual(Dim a, Dim b);
  static bool DecideAtLeast(Dim a, Dim b);

  std::int64_t value_ = 0;
  const SizeExpr* expr_ = nullptr;
};

Dim Min(Dim a, Dim b);
Dim Max(Dim a, Dim b);
inline Dim Clamp(Dim x, Dim lowest, Dim highest) { return Min(Max(x, lowest), highest); }
// 1 if `x` is at least 0, and otherwise 0.
inline Dim IsNatural(Dim x) { return Clamp(x + 1, 0, 1); }
// With the equalities that guards have established since it was made.
Dim Simplified(Dim dim);

bool KnownEqualWhenOpen(Dim a, Dim b);
inline bool KnownEqual(Dim a, Dim b) {
  return a.is_fixed() && b.is_fixed() ? a.hint() == b.hint() : KnownEqualWhenOpen(a, b);
}
bool KnownAtLeast(Dim a, Dim b);
// a / b, if that is known to leave no remainder.
std::optional<Dim> KnownQuotient(Dim a, Dim b);

// Arithmetic in floating point, as exporters use it on sizes. A real number is a Dim that holds the
// bits of a double.
enum class RealOp : std::uint8_t {
  kFromInteger,
  kToInteger,  // It truncates.
  kToFloat32,
  kFloor,
  kCeil,
  kSqrt,
  kAdd,
  kSub,
  kMul,
  kDiv,
};
Dim Real(RealOp op, Dim a, Dim b = 0);

class Shape : public std::vector<Dim> {
 public:
  using std::vector<Dim>::vector;
  Shape(const Dims& dims) : vector(dims.begin(), dims.end()) {}  // NOLINT(*-explicit-*)

  bool is_fixed() const;
  Dims hint() const;
  Dims Fix() const;

  friend bool operator==(const Shape& a, const Shape& b) {
    return static_cast<const vector&>(a) == static_cast<const vector&>(b);
  }
};

Shape Simplified(Shape shape);
bool KnownEqual(const Shape& a, const Shape& b);
Dim ElementCount(const Shape& shape);
inline std::string ToString(const Shape& shape) { return ToString(shape.hint()); }
// As BroadcastDims. Which of two unrelated sizes is 1, if either is, may differ from run to run.
std::optional<Shape> BroadcastDims(const Shape& a, const Shape& b);

// shape[begin] up to shape[end], or to the last.
Shape DimsBetween(const Shape& shape, size_t begin, size_t end = kMaxRank);
Shape Concatenated(Shape front, const Shape& back);

struct SymbolicType {
  SymbolicType() = default;
  SymbolicType(DType dtype, Shape dims) : dtype(dtype), dims(std::move(dims)) {}
  // NOLINTNEXTLINE(*-explicit-*)
  SymbolicType(const TensorType& type) : dtype(type.dtype), dims(type.dims) {}

  TensorType hint() const { return {dtype, dims.hint()}; }
  TensorType Fix() const { return {dtype, dims.Fix()}; }
  Dim bytes() const { return ElementCount(dims) * SizeOf(dtype); }
  // As TensorType::Check. The limit on size is checked again for each run.
  Status Check() const;
  std::string ToString() const { return hint().ToString(); }

  friend bool operator==(const SymbolicType&, const SymbolicType&) = default;

  DType dtype = DType::kFloat32;
  Shape dims;
};

// Its questions are answered with yes only if that is known.
using SymbolicLayout = BasicLayout<Shape>;
extern template struct BasicLayout<Shape>;
SymbolicLayout Symbolic(const Layout& layout);
Layout HintOf(const SymbolicLayout& layout);

}  // namespace greenroom
