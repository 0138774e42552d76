#pragma once

#include <functional>
#include <random>
#include <vector>

#include "graph/graph_builder.h"

namespace greenroom::test {

// A seeded graph of views, elementwise ops, products, reductions, control edges and variable
// updates, with a serial interpreter that shares no code with the engine. All values are small
// whole numbers, so every order of summation gives the same bits.
class RandomGraph {
 public:
  struct Array {
    Dims dims;
    std::vector<float> values;
  };

  // A large graph has tensors that are worth a thread or a stream.
  RandomGraph(unsigned seed, bool large, bool with_variables);

  Model Build() const;
  std::vector<Tensor> NewInputs();
  // Interprets one step, which updates the interpreter's variables.
  std::vector<Array> Interpret(const std::vector<Tensor>& inputs);

 private:
  using Compute = std::function<Array()>;
  struct Value {
    GraphBuilder::Ref ref;
    Dims dims;
    double bound;
    Compute compute;  // Null for inputs, constants and variables.
    Array now;
  };

  std::int64_t Below(size_t count) { return static_cast<std::int64_t>(random_() % count); }
  Array Noise(const Dims& dims);
  size_t Pick();
  size_t PickShaped(const Dims& dims);
  size_t Constant(const Dims& dims);
  GraphBuilder::Ref Ints(const Dims& values);
  size_t Add(GraphBuilder::Ref ref, Dims dims, double bound,
             std::function<float(const Dims&)> element);
  size_t Clipped(size_t x);
  void AddElementwise(size_t x);
  void AddView(size_t x);
  void AddCombination(size_t x);
  void AddUpdate();
  float At(size_t value, const Dims& index) const;

  std::mt19937 random_;
  GraphBuilder builder_;
  std::vector<Value> values_;
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  std::vector<std::pair<size_t, size_t>>
      variables_;  // Each one's first and latest value in a step.
};

// Whether the engine's outputs are exactly the interpreter's.
bool Same(const std::vector<Tensor>& actual, const std::vector<RandomGraph::Array>& expected);

}  // namespace greenroom::test
