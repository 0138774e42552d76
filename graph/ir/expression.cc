#include "graph/ir/expression.h"

namespace greenroom {
namespace {

struct Row {
  std::string_view name;
  size_t operands;
};

#define GR_ROW(name, operands, formula) {#name, operands},
constexpr Row kRows[] = {GR_ELEMENTWISE_OPS(GR_ROW)};
#undef GR_ROW

}  // namespace

std::string_view NameOf(Opcode opcode) { return kRows[static_cast<size_t>(opcode)].name; }
size_t OperandCount(Opcode opcode) { return kRows[static_cast<size_t>(opcode)].operands; }

std::string Expression::ToString() const {
  std::string text;
  for (const Instruction& instruction : code) {
    if (!text.empty()) text += '+';
    text += NameOf(instruction.opcode);
  }
  return text;
}

}  // namespace greenroom
