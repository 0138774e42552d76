// Control flow, sequences and optionals. They have no kernels: actors/flow/ runs them.

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

OpDef Flow(const char* name, size_t required_inputs, size_t max_inputs) {
  return {.name = name,
          .required_inputs = required_inputs,
          .max_inputs = max_inputs,
          .lower = [](OpContext&) { return Unsupported("it runs only in a session"); },
          .kind = OpDef::Kind::kFlow};
}

}  // namespace

std::vector<OpDef> FlowOps() {
  constexpr size_t kMany = OpDef::kMany;
  return {
      Flow("If", 1, 1),
      Flow("Loop", 0, kMany),
      Flow("Scan", 0, kMany),
      Flow("SequenceMap", 1, kMany),
      Flow("SequenceEmpty", 0, 0),
      Flow("SequenceConstruct", 1, kMany),
      Flow("SequenceInsert", 2, 3),
      Flow("SequenceAt", 2, 2),
      Flow("SequenceErase", 1, 2),
      Flow("SequenceLength", 1, 1),
      Flow("SplitToSequence", 1, 2),
      Flow("ConcatFromSequence", 1, 1),
      Flow("Optional", 0, 1),
      Flow("OptionalHasElement", 0, 1),
      Flow("OptionalGetElement", 1, 1),
  };
}

}  // namespace greenroom
