#include "session/saved_options.h"

#include "graph/ir/graph.h"
#include "graph/ir/precompiled.h"

namespace greenroom {

CompileOptions WithSavedOptions(const Model& model, CompileOptions options) {
  options.precompiled = model.graph().precompiled;
  if (options.precompiled == nullptr) return options;
  const Precompiled& saved = *options.precompiled;
  for (const auto& size : saved.dims) {
    if (!options.dim_ranges.contains(size.first)) options.dims.insert(size);
  }
  for (const auto& range : saved.dim_ranges) {
    if (!options.dims.contains(range.first)) options.dim_ranges.insert(range);
  }
  if (options.state.empty()) options.state = saved.state;
  options.fusion &= saved.fusion;
  options.bfloat16 |= saved.bfloat16;
  return options;
}

}  // namespace greenroom
