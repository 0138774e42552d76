// The gradients of the ops that combine the elements along axes.

#include "graph/gradients/backward.h"
#include "graph/gradients/term.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Term Wide(const Backward& back, ValueId value) { return Term(back.emit(), value).Unrounded(); }

Term Sum(const Backward& back, Term x, const Dims& axes) {
  return {back.emit(), back.Sum(x.id(), axes)};
}

// It broadcasts to the input's shape.
Term OfReduction(Backward& back) {
  const Dims& axes = back.node().Ints("axes");
  const Term x = Wide(back, back.in(0));
  const Term g = Wide(back, back.dy());
  switch (static_cast<Reduction>(back.node().Int("reduction"))) {
    case Reduction::kSum:
      break;
    case Reduction::kMean: {
      Dim count = 1;
      for (const std::int64_t axis : axes) count *= back.dims(back.in(0))[axis];
      return g / Term(back.emit(), IntegerScalar(back.op(), count)).As(g.dtype());
    }
    case Reduction::kMax:
    case Reduction::kMin: {
      // Equal extremes share it.
      const Term wins = x.Equals(Wide(back, back.out())).As(g.dtype());
      return g / Sum(back, wins, axes) * wins;
    }
    case Reduction::kProduct: {
      // The product of the others, with no division by zero.
      const Term zero = x.IsZero().As(g.dtype());
      const Term factor = x + zero;
      const Term product(back.emit(), back.op().Op("ReduceProd", {factor.id()}, {{"axes", axes}}));
      return (g * (product / factor)).If(Sum(back, zero, axes).Equals(zero));
    }
  }
  return g;
}

Status Reduce(Backward& back) {
  const Term gradient = OfReduction(back).As(back.emit().dtype(back.in(0)));
  back.Give(0, back.emit().Expand(gradient.id(), back.dims(back.in(0))));
  return {};
}

// For each element, the sum of `x` over the results of a running sum or product that it is in.
Term SumOfLater(Backward& back, Term x) {
  const ValueId axis = IntegerScalar(back.op(), back.node().Int("axis"));
  return {back.emit(), back.op().Op("CumSum", {x.id(), axis},
                                    {{"reverse", 1}, {"exclusive", back.node().Int("exclusive")}})};
}

Status CumSum(Backward& back) {
  back.Give(0, SumOfLater(back, {back.emit(), back.dy()}).id());
  return {};
}

// Each product over the element itself. The first zero takes products that leave it out instead,
// and what follows it gets zero.
Status CumProd(Backward& back) {
  const ValueId axis = IntegerScalar(back.op(), back.node().Int("axis"));
  const auto running = [&](std::string_view op, Term x, std::int64_t exclusive) {
    return Term(back.emit(), back.op().Op(op, {x.id(), axis}, {{"exclusive", exclusive}}));
  };
  const Term x = Wide(back, back.in(0));
  const Term g = Wide(back, back.dy());
  const Term zero = x.IsZero().As(x.dtype());
  const Term first_zero = zero.If(running("CumSum", zero, 1).IsZero());
  const Term without = running("CumProd", x + first_zero, back.node().Int("exclusive"));
  const Term usual = SumOfLater(back, g * Wide(back, back.out())) / (x + zero);
  back.Give(0, first_zero.IsZero().Then(usual, SumOfLater(back, g * without)).id());
  return {};
}

Status Softmax(Backward& back) {
  const Dims axes = {back.node().Int("axis")};
  const Term y = Wide(back, back.out());
  const Term g = Wide(back, back.dy());
  if (back.node().Int("log") != 0) {
    back.Give(0, (g - y.Apply(Opcode::kExp) * Sum(back, g, axes)).id());
    return {};
  }
  // A row that a mask hides whole is NaN, and models then replace it. Its gradient is zero.
  const auto times_y = [&](Term factor) { return (factor * y).Unless(factor.IsZero()); };
  back.Give(0, times_y(g - Sum(back, times_y(g), axes)).id());
  return {};
}

}  // namespace

GradientRules ReduceRules() {
  return {{kernel_op::kReduce, Reduce},
          {kernel_op::kCumSum, CumSum},
          {kernel_op::kCumProd, CumProd},
          {kernel_op::kSoftmax, Softmax}};
}

}  // namespace greenroom
