#pragma once

#include <initializer_list>
#include <vector>

#include "graph/ir/emitter.h"

namespace greenroom {

// A value whose operators emit elementwise nodes, so that a rule reads as its formula. The
// floating-point operands of one operator share a type.
class Term {
 public:
  Term(Emitter& emit, ValueId id) : emit_(&emit), id_(id) {}

  ValueId id() const { return id_; }
  DType dtype() const { return emit_->dtype(id_); }
  Term As(DType to) const { return {*emit_, emit_->Cast(id_, to)}; }
  Term Unrounded() const { return {*emit_, emit_->Unrounded(id_)}; }
  Term Number(double value) const { return {*emit_, emit_->Scalar(value, dtype())}; }

  // This is the first operand.
  Term Apply(Instruction instruction, std::initializer_list<Term> others, DType result) const {
    std::vector<ValueId> inputs = {id_};
    for (const Term& other : others) inputs.push_back(other.id_);
    return {*emit_, emit_->Elementwise(instruction, std::move(inputs), result)};
  }
  Term Apply(Opcode opcode, std::initializer_list<Term> others = {}) const {
    return Apply({opcode}, others, dtype());
  }

  // This where `condition` holds, and zero elsewhere, even if this is not finite.
  Term If(Term condition) const { return condition.Then(*this, Number(0)); }
  Term Unless(Term condition) const { return condition.Then(Number(0), *this); }
  Term Then(Term yes, Term no) const { return Apply({Opcode::kWhere}, {yes, no}, yes.dtype()); }

  friend Term operator-(Term a) { return a.Apply(Opcode::kNeg); }

#define GR_TERM_OPERATOR(symbol, opcode, result)                                                 \
  friend Term operator symbol(Term a, Term b) { return a.Apply({Opcode::opcode}, {b}, result); } \
  friend Term operator symbol(Term a, double b) { return a symbol a.Number(b); }                 \
  friend Term operator symbol(double a, Term b) { return b.Number(a) symbol b; }
  GR_TERM_OPERATOR(+, kAdd, a.dtype())
  GR_TERM_OPERATOR(-, kSub, a.dtype())
  GR_TERM_OPERATOR(*, kMul, a.dtype())
  GR_TERM_OPERATOR(/, kDiv, a.dtype())
  GR_TERM_OPERATOR(<, kLess, DType::kBool)
  GR_TERM_OPERATOR(>, kGreater, DType::kBool)
#undef GR_TERM_OPERATOR
  Term Equals(Term other) const { return Apply({Opcode::kEqual}, {other}, DType::kBool); }
  Term IsZero() const { return Equals(Number(0)); }

 private:
  Emitter* emit_;
  ValueId id_;
};

}  // namespace greenroom
