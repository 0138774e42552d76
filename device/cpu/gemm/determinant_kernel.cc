// Determinants, by Gaussian elimination with partial pivoting.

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

Result<BuiltKernel> Build(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "scalar");
  const std::int64_t size = request.input(0).dims.back();
  const std::int64_t area = size * size;
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count,
                        static_cast<double>(count * area) * (5 + static_cast<double>(size) / 6),
                        plan);
  plan.workspace = Bytes(split.parts() * area * sizeof(double));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t item) {
      double* const matrix = static_cast<double*>(args.workspace) + part * area;
      std::copy_n(args.in<double>(0) + item * area, area, matrix);
      args.out<double>()[item] = Determinant(matrix, size);
    });
    return Status();
  });
}

}  // namespace

KernelDef DeterminantKernel() { return {Always, Build}; }

}  // namespace greenroom::cpu
