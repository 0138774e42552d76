#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "base/errors.h"
#include "base/scratch/weight_pages.h"
#include "graph/graph_builder.h"
#include "session/c/greenroom.h"

struct GrBuilder {
  using Ref = greenroom::GraphBuilder::Ref;

  // Values count up from a number of the builder's own, so that another builder's are refused.
  GrValue first() const {
    return reinterpret_cast<std::uintptr_t>(this) * 0x9e3779b97f4a7c15 >> 1 | 1;
  }

  GrValue Add(Ref ref) {
    refs.push_back(ref);
    return first() + refs.size() - 1;
  }

  greenroom::Result<Ref> Find(GrValue value) const {
    if (value == 0) return Ref();
    if (value - first() < refs.size()) return refs[value - first()];
    return greenroom::InvalidArgument("{} is not a value of this builder", value);
  }

  greenroom::GraphBuilder builder;
  std::vector<Ref> refs;
  greenroom::WeightPages pages;      // For its copies of large tensors.
  std::set<greenroom::Dims> shapes;  // Those that GrBuilderGetType has given.
};
