#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir/model.h"
#include "graph/shape/symbols.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// The inputs that one compilation of a graph serves, and where each symbol gets its value.
class Signature {
 public:
  struct Input {
    SymbolicType type;
    // An input that decides shapes has one of these: its elements as sizes, or the only value.
    std::optional<Shape> sizes;
    std::optional<Tensor> constant;
  };

  // The most general one that holds `examples`, given what is `expected` of each: a size that it
  // leaves open or gets wrong is a symbol, which equal sizes with one name share. The examples are
  // the hints, and need storage only if they decide shapes.
  static Result<Signature> For(std::span<const InputSpec> expected,
                               std::span<const Tensor> examples);

  const std::vector<Input>& inputs() const { return inputs_; }
  const std::shared_ptr<Symbols>& symbols() const { return symbols_; }

  // The values of the symbols, unless `given` differs in what is fixed. The guards come next.
  std::optional<Dims> Bind(std::span<const Tensor> given) const;

 private:
  std::shared_ptr<Symbols> symbols_ = std::make_shared<Symbols>();
  std::vector<Input> inputs_;
};

}  // namespace greenroom
