// The probabilities of classes from those within pairs of classes. They minimise p'Qp while they
// sum to 1, and are improved one at a time. It stops as early as LIBSVM does, whose models these
// are.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cpu/tabular/tabular_kernels.h"

namespace greenroom::cpu {
namespace {

// `q` has room for the matrix.
void Couple(const double* first_wins, std::int64_t classes, double* q, double* p) {
  std::fill_n(q, classes * classes, 0.0);
  for (std::int64_t i = 0; i < classes; ++i) {
    for (std::int64_t j = i + 1; j < classes; ++j) {
      const double won = *first_wins++;
      const double lost = 1 - won;
      q[i * classes + i] += lost * lost;
      q[j * classes + j] += won * won;
      q[i * classes + j] = q[j * classes + i] = -won * lost;
    }
  }
  const auto gradient = [&](std::int64_t i) {
    return std::inner_product(p, p + classes, q + i * classes, 0.0);
  };
  const auto count = static_cast<double>(classes);
  std::fill_n(p, classes, 1 / count);
  for (std::int64_t round = 0; round < std::max<std::int64_t>(100, classes); ++round) {
    double objective = 0;
    for (std::int64_t i = 0; i < classes; ++i) objective += p[i] * gradient(i);
    double error = 0;
    for (std::int64_t i = 0; i < classes; ++i)
      error = std::max(error, std::abs(gradient(i) - objective));
    if (error < 0.005 / count) return;
    for (std::int64_t i = 0; i < classes; ++i) {
      const double slope = gradient(i);
      const double curvature = q[i * classes + i];
      const double change = (objective - slope) / curvature;
      const double total = 1 + change;
      objective = (objective + change * (change * curvature + 2 * slope)) / (total * total);
      p[i] += change;
      std::for_each(p, p + classes, [&](double& each) { each /= total; });
    }
  }
}

Result<BuiltKernel> BuildCoupling(const KernelRequest& request, const Context& /*context*/) {
  const std::int64_t rows = request.input(0).dims[0];
  const std::int64_t pairs = request.input(0).dims[1];
  const std::int64_t classes = request.output().dims[1];
  KernelPlan plan = DensePlan(request, "scalar");
  plan.workspace = Bytes(classes * classes * sizeof(double));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    for (std::int64_t row = 0; row < rows; ++row) {
      Couple(args.in<double>(0) + row * pairs, classes, static_cast<double*>(args.workspace),
             args.out<double>() + row * classes);
    }
    return Status();
  });
}

}  // namespace

KernelDef CoupleProbabilitiesKernel() { return {Always, BuildCoupling}; }

}  // namespace greenroom::cpu
