// Determinants and cofactors, by Gaussian elimination with partial pivoting.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "device/cpu/signal/signal_kernels.h"

namespace greenroom::cpu {
namespace {

// Overwrites the matrix.
double Determinant(double* matrix, std::int64_t size) {
  // The matmul is kept as a fraction and a power of two, so that it overflows only at the end.
  double fraction = 1;
  std::int64_t power = 0;
  for (std::int64_t column = 0; column < size; ++column) {
    double* const top = matrix + column * size;
    double* pivot = top;
    for (std::int64_t row = column + 1; row < size; ++row) {
      double* const other = matrix + row * size;
      if (std::abs(other[column]) > std::abs(pivot[column]) || std::isnan(other[column]))
        pivot = other;
    }
    if (pivot[column] == 0) return std::abs(fraction * 0);
    if (pivot != top) std::swap_ranges(top + column, top + size, pivot + column);
    int exponent = 0;
    fraction = std::frexp(fraction * (pivot == top ? top[column] : -top[column]), &exponent);
    power += exponent;
    for (std::int64_t row = column + 1; row < size; ++row) {
      double* const other = matrix + row * size;
      const double factor = other[column] / top[column];
      for (std::int64_t i = column + 1; i < size; ++i) other[i] -= factor * top[i];
    }
  }
  return std::scalbln(fraction, power);
}

// Overwrites the matrix. False if it is singular.
bool Invert(double* matrix, std::int64_t size, double* inverse) {
  std::fill_n(inverse, size * size, 0);
  for (std::int64_t i = 0; i < size; ++i) inverse[i * size + i] = 1;
  for (std::int64_t column = 0; column < size; ++column) {
    const auto entry = [&](std::int64_t row) { return matrix[row * size + column]; };
    std::int64_t best = column;
    for (std::int64_t row = column + 1; row < size; ++row) {
      if (std::abs(entry(row)) > std::abs(entry(best))) best = row;
    }
    const double pivot = entry(best);
    if (pivot == 0) return false;
    for (double* const half : {matrix, inverse}) {
      double* const top = half + column * size;
      if (best != column) std::swap_ranges(top, top + size, half + best * size);
      for (std::int64_t i = 0; i < size; ++i) top[i] /= pivot;
    }
    for (std::int64_t row = 0; row < size; ++row) {
      if (row == column) continue;
      const double factor = entry(row);
      for (double* const half : {matrix, inverse}) {
        for (std::int64_t i = 0; i < size; ++i)
          half[row * size + i] -= factor * half[column * size + i];
      }
    }
  }
  return true;
}

// `room` holds one matrix.
void Cofactors(const double* matrix, std::int64_t size, double* room, double* cofactors) {
  const std::int64_t area = size * size;
  std::copy_n(matrix, area, room);
  const double determinant = Determinant(room, size);
  for (std::int64_t i = 0; i < area; ++i) room[i] = matrix[i % size * size + i / size];
  if (determinant != 0 && Invert(room, size, cofactors)) {
    for (std::int64_t i = 0; i < area; ++i) cofactors[i] *= determinant;
    return;
  }
  // The determinant is linear in each row.
  for (std::int64_t i = 0; i < area; ++i) {
    std::copy_n(matrix, area, room);
    std::fill_n(room + i / size * size, size, 0);
    room[i] = 1;
    cofactors[i] = Determinant(room, size);
  }
}

template <bool kGivesCofactors>
Result<BuiltKernel> BuildDeterminant(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "scalar");
  const std::int64_t size = request.input(0).dims.back();
  const std::int64_t area = size * size;
  const std::int64_t count = ElementCount(request.input(0).dims) / area;
  const WorkSplit split(context, count,
                        static_cast<double>(count * area) * (5 + static_cast<double>(size) / 6),
                        plan);
  plan.workspace = Bytes(split.parts() * area * sizeof(double));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t item) {
      const double* const matrix = args.in<double>(0) + item * area;
      double* const room = static_cast<double*>(args.workspace) + part * area;
      if (kGivesCofactors) return Cofactors(matrix, size, room, args.out<double>() + item * area);
      std::copy_n(matrix, area, room);
      args.out<double>()[item] = Determinant(room, size);
    });
    return Status();
  });
}

}  // namespace

KernelDef DeterminantKernel() { return {Always, BuildDeterminant<false>}; }
KernelDef CofactorsKernel() { return {Always, BuildDeterminant<true>}; }

}  // namespace greenroom::cpu
