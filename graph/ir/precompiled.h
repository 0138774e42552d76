#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// What a saved executable holds beside its model.
struct Precompiled {
  // A constant of the model as some kernel reads it.
  struct Packed {
    std::weak_ptr<void> source;  // The constant's storage.
    std::string form;            // As in the scheduler's Buffer.
    Tensor bytes;
  };

  // As in CompileOptions.
  std::map<std::string, std::int64_t> dims;
  std::map<std::string, DimRange> dim_ranges;
  std::map<std::string, std::string> state;
  bool fusion = true;
  bool bfloat16 = false;

  std::vector<Packed> packed;
};

}  // namespace greenroom
