// Runs single ops through the engine, on operands that lie in random memory orders.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "graph/ir/attributes.h"
#include "session/engine.h"
#include "tests/support/expect.h"

namespace greenroom::test {

// Row-major values. Floating-point ones take the type of each run.
struct Array {
  Dims dims;
  Numbers values = Numbers(ElementCount(dims));
  bool integers = false;

  double& At(const Dims& index);
  double At(const Dims& index) const { return const_cast<Array*>(this)->At(index); }
};
using Arrays = std::vector<Array>;

// Calls `visit` with each index of a shape, in row-major order.
void ForEachIndex(const Dims& dims, const std::function<void(const Dims&)>& visit);

// Checks the shapes, and each value to `tolerance` times the largest finite one that is expected.
void CheckNear(const Array& actual, const Array& expected, double tolerance);

class OpTrial {
 public:
  using Inputs = std::vector<std::optional<Array>>;

  // While it lives, kernels are built for the baseline instruction set if `baseline`.
  explicit OpTrial(bool baseline = false);
  OpTrial(const OpTrial&) = delete;
  OpTrial& operator=(const OpTrial&) = delete;
  ~OpTrial();

  // From -1 to 1, in steps that float32 holds exactly.
  Array Noise(const Dims& dims);
  Array Integers(const Dims& dims, std::int64_t lowest, std::int64_t highest);

  // The inputs are temporaries of the graph, so the op may overwrite them.
  Result<Arrays> Try(const std::string& op, const Inputs& inputs, size_t outputs,
                     const Attributes& attributes, DType dtype, bool threaded = true);
  // The float64 outputs. It checks that the float32 ones are within `tolerance` of them.
  Arrays Run(const std::string& op, const Inputs& inputs, size_t outputs,
             const Attributes& attributes = {}, double tolerance = 1e-5);

  // Checks each of `gradients` against a central difference of the sum of dy * forward(inputs),
  // along a random direction of the input at its index.
  void CheckGradients(const std::function<Array(const Arrays&)>& forward, const Arrays& inputs,
                      const Array& dy, const Arrays& gradients);

  const Engine& engine() const { return threaded_; }

 private:
  Engine serial_;
  Engine threaded_;
  std::mt19937 random_{1};
};

}  // namespace greenroom::test
