// The derivatives of elementwise_math.h. At a kink they take the side that PyTorch takes.
//
// PyTorch differentiates a norm or an ELU whole, and here they arrive as their steps. So that those
// give no NaN, a root has a slope of 0 at zero, and an exponential that overflows passes a gradient
// of 0 on as 0.

#include <cmath>
#include <numbers>
#include <optional>

#include "graph/gradients/backward.h"
#include "graph/gradients/term.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

using enum Opcode;

// One instruction, with its first two operands, its result and the result's gradient.
struct Step {
  Instruction f;
  Term a;
  Term b;
  Term y;
  Term g;
};

Term Root(Term x) { return x.Apply(kSqrt); }

// These are constant between their jumps.
bool IsFlat(Opcode opcode, size_t operand) {
  switch (opcode) {
    case kSign:
    case kEqual:
    case kLess:
    case kLessOrEqual:
    case kGreater:
    case kGreaterOrEqual:
    case kNotZero:
    case kIsNaN:
    case kTrunc:
    case kFloor:
    case kCeil:
    case kRound:
      return true;
    default:
      return (opcode == kWhere && operand == 0) || (opcode == kReluGrad && operand == 1);
  }
}

std::optional<Term> OfOneOperand(const Step& step) {
  const auto& [f, a, b, y, g] = step;
  switch (f.opcode) {
    case kIdentity:
    case kRoundToBFloat16:
      return g;
    case kNeg:
      return -g;
    case kAbs:
      return g * a.Apply(kSign);
    case kRelu:
      return g.Apply(kReluGrad, {y});
    case kReciprocal:
      return -g * y * y;
    case kSqrt:
      return (g / (2 * y)).Unless(y.IsZero());
    case kExp:
      return (g * y).Unless(g.IsZero());
    case kLog:
      return g / a;
    case kErf:
    case kErfc:
      return g * ((f.opcode == kErf ? 2 : -2) * std::numbers::inv_sqrtpi) * (-a * a).Apply(kExp);
    case kTanh:
      return g * (1 - y * y);
    case kSin:
      return g * a.Apply(kCos);
    case kCos:
      return -g * a.Apply(kSin);
    case kTan:
      return g * (1 + y * y);
    case kAsin:
      return g / Root(1 - a * a);
    case kAcos:
      return -g / Root(1 - a * a);
    case kAtan:
      return g / (1 + a * a);
    case kSinh:
      return g * a.Apply(kCosh);
    case kCosh:
      return g * a.Apply(kSinh);
    case kAsinh:
      return g / Root(a * a + 1);
    case kAcosh:
      return g / Root(a * a - 1);
    case kAtanh:
      return g / (1 - a * a);
    case kLog1p:
      return g / (1 + a);
    case kExpm1:
      return (g * (y + 1)).Unless(g.IsZero());
    case kClip:
      return g.If(y.Equals(a));
    case kSigmoid:
      return g * y * (1 - y);
    case kSwish: {
      const Term scaled = f.alpha == 1 ? a : a * f.alpha;
      const Term gate = scaled.Apply(kSigmoid);
      return g * gate * (1 + scaled * (1 - gate));
    }
    case kHardSigmoid:
      return (g * f.alpha).If(y > 0).If(y < 1);
    case kHardSwish:
      return (a < 3).Then((g * (a / 3 + 0.5)).If(a > -3), g);
    case kLeakyRelu:
      return (a > 0).Then(g, g * f.alpha);
    case kSoftplus:
      return g * a.Apply(kSigmoid);
    case kGelu:
      return g.Apply(kGeluGrad, {a});
    case kGeluTanh:
      return g.Apply(kGeluTanhGrad, {a});
    default:
      return std::nullopt;
  }
}

std::optional<Term> OfOperand(const Step& step, size_t operand) {
  const auto& [f, a, b, y, g] = step;
  const bool first = operand == 0;
  switch (f.opcode) {
    case kAdd:
      return g;
    case kSub:
      return first ? g : -g;
    case kMul:
      return g * (first ? b : a);
    case kDiv:
      return first ? g / b : -g * (y / b);
    case kPow:
      if (first) {
        const Term share = (g * b * a.Apply(kPow, {b - 1})).Unless(b.IsZero());
        return (b < 1).Then(share.Unless(y.IsZero()), share);
      }
      return (g * y * a.Apply(kLog)).Unless(a.IsZero());
    case kTruncatedMod:
      return first ? g : -g * (a / b).Apply(kTrunc);
    case kAtan2: {
      const Term squares = a * a + b * b;
      return (g * (first ? b : -a) / squares).Unless(squares.IsZero());
    }
    case kPRelu:
      return first ? (a > 0).Then(g, g * b) : (g * a).Unless(a > 0);
    case kReluGrad:
      return g.Apply(kReluGrad, {b});
    case kMax:
    case kMin:
      return a.Equals(b).Then(g * 0.5, g).Unless((f.opcode == kMax) == first ? a < b : a > b);
    case kWhere:
      return operand == 1 ? g.If(a) : g.Unless(a);
    default:
      return OfOneOperand(step);
  }
}

// The registers of a node's expression. Those between its inputs and its result are computed again.
std::vector<Term> Registers(const Backward& back) {
  const Expression& expression = back.node().expression;
  std::vector<Term> registers;
  const bool chooses = expression.code.size() == 1 && expression.code[0].opcode == kWhere;
  for (const ValueId input : back.node().inputs) {
    const Term term(back.emit(), input);
    registers.push_back(chooses && term.dtype() == DType::kBool ? term
                                                                : term.As(expression.compute));
  }
  for (const Instruction& f : expression.code) {
    if (&f == &expression.code.back() && back.emit().dtype(back.out()) == expression.compute) {
      registers.emplace_back(back.emit(), back.out());
      break;
    }
    std::vector<ValueId> operands(OperandCount(f.opcode));
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = registers[f.operands[i]].id();
    const Instruction alone{.opcode = f.opcode, .alpha = f.alpha, .beta = f.beta};
    registers.emplace_back(back.emit(),
                           back.emit().Elementwise(alone, operands, expression.compute));
  }
  return registers;
}

Status Elementwise(Backward& back) {
  const Expression& expression = back.node().expression;
  std::vector<bool> wanted(expression.registers());
  for (size_t i = 0; i < expression.inputs; ++i) wanted[i] = back.wants(i);
  for (size_t at = expression.inputs; const Instruction& f : expression.code) {
    for (size_t i = 0; i < OperandCount(f.opcode); ++i)
      wanted[at] = wanted[at] || (wanted[f.operands[i]] && !IsFlat(f.opcode, i));
    ++at;
  }
  const std::vector<Term> registers = Registers(back);
  std::vector<ValueId> gradients(expression.registers());
  gradients.back() = back.emit().Cast(back.dy(), expression.compute);
  for (size_t at = expression.registers(); at-- > expression.inputs;) {
    if (!gradients[at].valid()) continue;
    const Instruction& f = expression.code[at - expression.inputs];
    const size_t operands = OperandCount(f.opcode);
    const Step step{f, registers[f.operands[0]], registers[f.operands[operands > 1 ? 1 : 0]],
                    registers[at], Term(back.emit(), gradients[at])};
    for (size_t i = 0; i < operands; ++i) {
      if (!wanted[f.operands[i]] || IsFlat(f.opcode, i)) continue;
      const std::optional<Term> share = OfOperand(step, i);
      if (!share) return Unsupported("{} has no gradient", NameOf(f.opcode));
      ValueId& sum = gradients[f.operands[i]];
      sum = sum.valid() ? (Term(back.emit(), sum) + *share).id() : share->id();
    }
  }
  for (size_t i = 0; i < expression.inputs; ++i) back.Give(i, gradients[i]);
  return {};
}

}  // namespace

GradientRules ElementwiseRules() { return {{kernel_op::kElementwise, Elementwise}}; }

}  // namespace greenroom
