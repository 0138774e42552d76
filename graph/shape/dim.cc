#include "graph/shape/dim.h"

#include <algorithm>

#include "graph/shape/size_expr.h"
#include "graph/shape/symbols.h"

namespace greenroom {
namespace {

Symbols& OwnerOf(Dim a, Dim b) { return *(a.is_fixed() ? b : a).expr()->owner; }

std::optional<Dim> Broadcast(Dim a, Dim b) {
  if (KnownEqual(b, 1) || KnownEqual(a, b)) return a;
  if (KnownEqual(a, 1)) return b;
  if (a.is_fixed() && b.is_fixed()) return std::nullopt;
  return OwnerOf(a, b).Broadcast(Simplified(a), Simplified(b));
}

}  // namespace

std::int64_t Dim::OpenHint() const { return expr_->hint; }

std::int64_t Dim::Fix() const {
  if (!is_fixed()) DecideEqual(*this, hint());
  return hint();
}

bool Dim::DecideEqual(Dim a, Dim b) { return OwnerOf(a, b).DecideZero(a - b); }
bool Dim::DecideAtLeast(Dim a, Dim b) {
  return KnownAtLeast(a, b) || (HighestOf(a) >= LowestOf(b) && OwnerOf(a, b).DecideNatural(a - b));
}

Dim operator+(Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed()) return SaturatedSum(a.value_, b.value_);
  return OwnerOf(a, b).Sum(a, b);
}

Dim operator*(Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed()) return SaturatedProduct(a.value_, b.value_);
  return OwnerOf(a, b).Product(a, b);
}

Dim operator/(Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed()) return FlooredQuotient(a.value_, b.value_);
  return OwnerOf(a, b).Quotient(a, b);
}

Dim Min(Dim a, Dim b) {
  if (KnownAtLeast(a, b)) return b;
  return KnownAtLeast(b, a) ? a : OwnerOf(a, b).Atom(SizeExpr::Kind::kMin, {a, b});
}

Dim Max(Dim a, Dim b) {
  if (KnownAtLeast(a, b)) return a;
  return KnownAtLeast(b, a) ? b : OwnerOf(a, b).Atom(SizeExpr::Kind::kMax, {a, b});
}

Dim Real(RealOp op, Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed()) return RealResult(op, a.hint(), b.hint());
  return OwnerOf(a, b).Atom(SizeExpr::Kind::kReal, {a, b, static_cast<int>(op)});
}

Dim Simplified(Dim dim) { return dim.is_fixed() ? dim : dim.expr()->owner->Simplified(dim); }

bool KnownEqualWhenOpen(Dim a, Dim b) {
  if (a.expr() == b.expr()) return true;
  if (a.hint() != b.hint()) return false;
  return OwnerOf(a, b).KnowsZero(a - b);
}

bool KnownAtLeast(Dim a, Dim b) {
  if (LowestOf(a) >= HighestOf(b)) return true;
  return a.hint() >= b.hint() && OwnerOf(a, b).KnowsNatural(a - b);
}

std::optional<Dim> KnownQuotient(Dim a, Dim b) {
  if (!a.is_fixed() || !b.is_fixed()) return OwnerOf(a, b).ExactQuotient(a, b);
  return b != 0 && a % b == 0 ? std::optional(a / b) : std::nullopt;
}

bool Shape::is_fixed() const { return std::ranges::all_of(*this, &Dim::is_fixed); }

Dims Shape::hint() const {
  Dims dims(size());
  std::ranges::transform(*this, dims.begin(), &Dim::hint);
  return dims;
}

Dims Shape::Fix() const {
  Dims dims(size());
  std::ranges::transform(*this, dims.begin(), &Dim::Fix);
  return dims;
}

Shape Simplified(Shape shape) {
  for (Dim& dim : shape) dim = Simplified(dim);
  return shape;
}

bool KnownEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return KnownEqual(x, y); });
}

Dim ElementCount(const Shape& shape) {
  Dim count = 1;
  for (const Dim dim : shape) count *= dim;
  return count;
}

std::optional<Shape> BroadcastDims(const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  const auto at = [&](const Shape& shape, size_t axis) {
    return axis + shape.size() < rank ? Dim(1) : shape[axis + shape.size() - rank];
  };
  Shape result(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const std::optional<Dim> dim = Broadcast(at(a, axis), at(b, axis));
    if (!dim) return std::nullopt;
    result[axis] = *dim;
  }
  return result;
}

Shape DimsBetween(const Shape& shape, size_t begin, size_t end) {
  end = std::min(end, shape.size());
  Shape part;
  part.assign(shape.data() + std::min(begin, end), shape.data() + end);
  return part;
}

Shape Concatenated(Shape front, const Shape& back) {
  for (const Dim dim : back) front.push_back(dim);
  return front;
}

Status SymbolicType::Check() const {
  GR_TRY(hint().Check());
  for (const Dim dim : dims) std::ignore = dim >= 0;
  return {};
}

SymbolicLayout Symbolic(const Layout& layout) {
  return {layout.dims, layout.strides, layout.offset};
}

Layout HintOf(const SymbolicLayout& layout) {
  return {layout.dims.hint(), layout.strides.hint(), layout.offset.hint()};
}

}  // namespace greenroom
