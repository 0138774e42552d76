// The gradients of ScatterElements and ScatterND, with each of their reductions.

#include "graph/gradients/backward.h"
#include "graph/gradients/term.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

class ScatterRule {
 public:
  ScatterRule(Backward& back, std::string_view gather)
      : back_(back),
        gather_(gather),
        attributes_(back.node().attributes),
        data_(back.emit(), back.in(0)),
        updates_(back.emit(), back.in(2)),
        g_(back.emit(), back.dy()) {
    attributes_.erase("reduction");
  }

  Status Apply() {
    const std::int64_t reduction = back_.node().Int("reduction");
    if (reduction < 0) {
      const Term zeros(back_.emit(), back_.emit().Fill(0, back_.emit().type(updates_.id())));
      Give(Scattered(g_, zeros, "none"), Gathered(g_));
    } else if (static_cast<Reduction>(reduction) == Reduction::kSum) {
      Give(g_, Gathered(g_));
    } else if (static_cast<Reduction>(reduction) == Reduction::kProduct) {
      OfProduct();
    } else {
      OfExtreme();
    }
    return {};
  }

 private:
  void Give(Term data, Term updates) {
    back_.Give(0, data.id());
    back_.Give(2, updates.id());
  }
  // For each update, the element of `x` that it goes to.
  Term Gathered(Term x) const {
    return {back_.emit(), back_.op().Op(gather_, {x.id(), back_.in(1)}, attributes_)};
  }
  Term Scattered(Term data, Term updates, const char* reduction) const {
    Attributes attributes = attributes_;
    attributes["reduction"] = std::string(reduction);
    return {back_.emit(), back_.op().Op(back_.node().op, {data.id(), back_.in(1), updates.id()},
                                        std::move(attributes))};
  }

  // The product of the others, with no division by zero.
  void OfProduct() {
    const Term data_zero = data_.IsZero().As(g_.dtype());
    const Term update_zero = updates_.IsZero().As(g_.dtype());
    const Term data = data_ + data_zero;
    const Term updates = updates_ + update_zero;
    const Term scaled = g_ * Scattered(data, updates, "mul");
    const Term zeros = Scattered(data_zero, update_zero, "add");
    Give((scaled / data).If(zeros.Equals(data_zero)),
         (Gathered(scaled) / updates).If(Gathered(zeros).Equals(update_zero)));
  }

  // Equal extremes share it.
  void OfExtreme() {
    const Term y(back_.emit(), back_.out());
    const Term data_wins = data_.Equals(y).As(g_.dtype());
    const Term update_wins = updates_.Equals(Gathered(y)).As(g_.dtype());
    const Term share = g_ / Scattered(data_wins, update_wins, "add");
    Give(share * data_wins, Gathered(share) * update_wins);
  }

  Backward& back_;
  std::string_view gather_;
  Attributes attributes_;
  Term data_;
  Term updates_;
  Term g_;
};

}  // namespace

GradientRules ScatterRules() {
  return {{kernel_op::kScatterElements,
           [](Backward& back) { return ScatterRule(back, "GatherElements").Apply(); }},
          {kernel_op::kScatterNd,
           [](Backward& back) { return ScatterRule(back, "GatherND").Apply(); }}};
}

}  // namespace greenroom
