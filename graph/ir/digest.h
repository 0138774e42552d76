#pragma once

#include <cstdint>
#include <string_view>

#include "graph/tensor/tensor_type.h"

namespace greenroom {

struct Graph;

// A hash that is the same in every process, by which ranks compare what they are about to do.
class Digest {
 public:
  Digest& Add(std::uint64_t number);
  Digest& Add(std::string_view text);
  Digest& Add(const Dims& dims);
  Digest& Add(const TensorType& type);

  std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_ = 0;
};

// Of a kernel graph's ops, attributes, types and edges. Names and constants' values do not count.
std::uint64_t DigestOf(const Graph& graph);

}  // namespace greenroom
