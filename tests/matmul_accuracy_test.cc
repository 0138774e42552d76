// Matmuls with constant weights, against sums in double. Some processors pair their terms, which
// is accurate only for some operands; see device/cpu/gemm/paired_loops.h.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <span>

#include "graph/graph_builder.h"
#include "session/engine.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

// Makes an element from a normal draw, its place in the sum, and its row of x or column of w.
using Filling = std::function<float(float noise, std::int64_t term, std::int64_t line)>;

float Noise(float noise, std::int64_t /*term*/, std::int64_t /*line*/) { return noise; }

struct Product {
  Product(unsigned seed, const Filling& left, const Filling& right) : random(seed) {
    for (std::int64_t i = 0; i < rows * depth; ++i)
      x.push_back(left(normal(random), i % depth, i / depth));
    for (std::int64_t i = 0; i < depth * columns; ++i)
      w.push_back(right(normal(random), i / columns, i % columns));
  }

  std::vector<double> Run(std::int64_t first_row, std::int64_t count, int threads) const {
    GraphBuilder g;
    g.Output("y", g.Op("MatMul", {g.Input("x", DType::kFloat32, {count, depth}),
                                  g.Constant(Floats({depth, columns}, w))}));
    Session session = Ok(Ok(Engine::Create({.threads = threads})).Compile(Ok(g.Build())));
    const auto begin = x.begin() + first_row * depth;
    return Ok(session.Run({Floats({count, depth}, {begin, begin + count * depth})}))[0].ToDoubles();
  }

  // The largest error over the sum of the terms' magnitudes. What is not finite must be the same.
  double WorstError() const {
    const std::vector<double> y = Run(0, rows, 2);
    double worst = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      std::vector<double> sums(columns);
      std::vector<double> sizes(columns);
      for (std::int64_t i = 0; i < depth * columns; ++i) {
        const double term = static_cast<double>(x[row * depth + i / columns]) * w[i];
        sums[i % columns] += term;
        sizes[i % columns] += std::abs(term);
      }
      for (std::int64_t column = 0; column < columns; ++column) {
        const double ours = y[row * columns + column];
        if (ours == sums[column] || (std::isnan(ours) && std::isnan(sums[column]))) continue;
        const double error = std::abs(ours - sums[column]) / sizes[column];
        worst = std::max(worst, std::isnan(error) ? HUGE_VAL : error);
      }
    }
    return worst;
  }

  std::mt19937 random;
  std::normal_distribution<float> normal;
  const std::int64_t rows = std::uniform_int_distribution(6, 13)(random);
  const std::int64_t depth = std::uniform_int_distribution(192, 1200)(random);
  const std::int64_t columns = std::uniform_int_distribution(192, 270)(random);
  std::vector<float> x;
  std::vector<float> w;
};

TEST_CASE("a matmul is as accurate at any scale and offset as a direct sum") {
  const Filling lefts[] = {
      Noise,
      [](float noise, auto, auto row) {
        return std::ldexp(noise, static_cast<int>(row * 15 - 90));
      },
      [](float noise, auto, auto) { return std::max(noise, 0.0F); },
      [](float noise, auto, auto) { return noise + 1000; },
      [](float noise, auto term, auto) { return term == 6 || term == 7 ? noise * 60 : noise; },
  };
  const Filling rights[] = {
      [](float noise, auto, auto) { return noise / 50; },
      [](float noise, auto, auto) { return noise + 5; },
      [](float noise, auto, auto column) {
        return std::ldexp(noise, static_cast<int>(column / 64 * 2 - column % 3));
      },
  };
  unsigned seed = 0;
  for (const Filling& left : lefts) {
    for (const Filling& right : rights) {
      ++seed;
      CAPTURE(seed);
      CHECK(Product(seed, left, right).WorstError() < 4e-6);
    }
  }
}

TEST_CASE("large inputs that meet small weights leave the other terms accurate") {
  unsigned seed = 0;
  for (const float factor : {30.0F, 200.0F, 1e4F, 1e12F}) {
    for (const std::int64_t every : {2, 10, 45, 2000}) {
      CAPTURE(factor, every);
      const Product product(
          ++seed,
          [&](float noise, auto term, auto) { return term % every == 0 ? noise * factor : noise; },
          [&](float noise, auto term, auto) { return term % every == 0 ? noise / factor : noise; });
      CHECK(product.WorstError() < 4e-5);
    }
  }
}

TEST_CASE("a matmul that selects or has only zeros is exact") {
  const auto one_hot = [](float, auto term, auto line) { return term == line % 100 ? 1.0F : 0.0F; };
  CHECK(Product(1, Noise, one_hot).WorstError() == 0);
  CHECK(Product(2, one_hot, Noise).WorstError() == 0);
  // Any error in an element whose terms are all zero counts as infinite.
  const auto some_empty = [](float noise, auto, auto line) { return line % 67 == 3 ? 0 : noise; };
  CHECK(Product(3, some_empty, some_empty).WorstError() < 4e-6);
}

TEST_CASE("infinities and NaN reach the results that a direct sum gives them to") {
  const auto spoilt = [](float noise, auto term, auto line) {
    return term != 3 * line || line > 5 ? noise : std::array{noise, HUGE_VALF, NAN}[line % 3];
  };
  CHECK(Product(1, spoilt, Noise).WorstError() < 4e-6);
  CHECK(Product(2, Noise, spoilt).WorstError() < 4e-6);
}

TEST_CASE("a row's bits do not depend on whether its neighbours are sparse") {
  const Product product(
      1, [](float noise, auto term, auto row) { return row % 2 == 0 || term == 0 ? noise : 0; },
      Noise);
  const std::vector<double> all = product.Run(0, product.rows, 3);
  for (const std::int64_t row : {2, 3}) {
    CHECK(std::ranges::equal(product.Run(row, 1, 1),
                             std::span(all).subspan(row * product.columns, product.columns)));
  }
}

}  // namespace
}  // namespace greenroom::test
