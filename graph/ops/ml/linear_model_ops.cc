// Linear models and support vector machines. Where ONNX leaves the scores of two classes open, they
// are ONNX Runtime's.

#include <algorithm>
#include <numeric>

#include "graph/kernel_ops/tabular_ops.h"
#include "graph/ops/choice.h"
#include "graph/ops/families.h"
#include "graph/ops/ml/model_parts.h"

namespace greenroom {
namespace {

using Numbers64 = std::vector<double>;

// The attribute `name`, which has `count` rows, transposed.
Result<ValueId> Columns(OpContext& op, const std::string& name, std::int64_t count, DType dtype) {
  const Numbers64 numbers = Numbers(op, name);
  GR_REQUIRE(count > 0 && std::ssize(numbers) % count == 0, "its {} {} are not {} rows",
             numbers.size(), name, count);
  return op.emit().Transpose(NumbersAs(op, numbers, {count, std::ssize(numbers) / count}, dtype),
                             {1, 0});
}

Result<ValueId> LinearScores(OpContext& op, std::int64_t count) {
  const DType dtype = op.dtype(0) == kWide ? kWide : DType::kFloat32;
  GR_ASSIGN(const ValueId x, Samples(op, dtype));
  GR_ASSIGN(const ValueId weights, Columns(op, "coefficients", count, dtype));
  return PlusOffsets(op, op.Op("MatMul", {x, weights}), Numbers(op, "intercepts"));
}

Result<Tensor> ClassLabels(OpContext& op) {
  std::optional<Tensor> labels = FindList(op, {"classlabels_strings", "classlabels_ints"});
  GR_REQUIRE(labels, "it has no class labels");
  return *std::move(labels);
}

ValueId Single(OpContext& op, ValueId x) { return op.emit().Cast(x, DType::kFloat32); }

Status LinearRegressor(OpContext& op) {
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  GR_ASSIGN(const ValueId scores, LinearScores(op, op.Int("targets", 1)));
  return op.Return(Single(op, Transformed(op, scores, transform)));
}

Status LinearClassifier(OpContext& op) {
  op.Ignore("multi_class");
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  GR_ASSIGN(const Tensor labels, ClassLabels(op));
  const std::int64_t given = std::ssize(Numbers(op, "intercepts"));
  const std::int64_t count = given > 0 ? given : labels.size();
  GR_ASSIGN(const ValueId scores, LinearScores(op, count));
  if (count == 1 && labels.size() == 2) {
    return op.Return({BestLabels(op, labels, BothClasses(op, scores, /*is_probability=*/false)),
                      Single(op, BothClasses(op, scores, /*is_probability=*/true))});
  }
  GR_REQUIRE(count == labels.size(), "it has {} intercepts for {} labels", count, labels.size());
  return op.Return(
      {BestLabels(op, labels, scores), Single(op, Transformed(op, scores, transform))});
}

// The kernel function of each sample and each of the `count` rows of the attribute `name`.
Result<ValueId> Similarities(OpContext& op, const std::string& name, std::int64_t count) {
  enum class Kind : std::uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  GR_ASSIGN(const Kind kind,
            ReadChoice<Kind>(op, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}));
  Numbers64 parameters = Numbers(op, "kernel_params");  // gamma, coef0, degree
  parameters.resize(3);
  const auto number = [&](double value) { return op.emit().Scalar(value, kWide); };
  GR_ASSIGN(const ValueId x, Samples(op, kWide));
  GR_ASSIGN(const ValueId vectors, Columns(op, name, count, kWide));
  const ValueId dots = op.Op("MatMul", {x, vectors});
  if (kind == Kind::kLinear || name == "coefficients") return dots;
  if (kind == Kind::kRadial) {
    const ValueId squares =
        op.Op("Add", {ReduceRows(op, "ReduceSumSquare", x),
                      op.Op("ReduceSumSquare", {vectors}, {{"axes", Dims{0}}})});
    const ValueId distances = op.Op("Sub", {squares, op.Op("Add", {dots, dots})});
    return op.Op("Exp", {op.Op("Mul", {distances, number(-parameters[0])})});
  }
  const ValueId affine =
      op.Op("Add", {op.Op("Mul", {dots, number(parameters[0])}), number(parameters[1])});
  return kind == Kind::kSigmoid ? op.Op("Tanh", {affine})
                                : op.Op("Pow", {affine, number(parameters[2])});
}

Status SvmRegressor(OpContext& op) {
  Emitter& emit = op.emit();
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  const std::int64_t supports = op.Int("n_supports", 0);
  op.Ignore("support_vectors");
  GR_ASSIGN(ValueId y, supports > 0 ? Similarities(op, "support_vectors", supports)
                                    : Similarities(op, "coefficients", 1));
  if (supports > 0) {
    GR_ASSIGN(const ValueId weights, Columns(op, "coefficients", 1, kWide));
    y = op.Op("MatMul", {y, weights});
  }
  y = PlusOffsets(op, y, Numbers(op, "rho"));
  if (op.Int("one_class", 0) != 0) {
    y = op.Op("Where", {op.Op("Greater", {y, emit.Scalar(0, kWide)}), emit.Scalar(1, kWide),
                        emit.Scalar(-1, kWide)});
  }
  return op.Return(Single(op, Transformed(op, y, transform)));
}

// One machine for each pair of classes i < j, which is positive for i.
struct OneAgainstOne {
  std::int64_t classes;
  std::int64_t pairs = classes * (classes - 1) / 2;

  template <class Visitor>
  void ForEachPair(const Visitor& visit) const {
    for (std::int64_t i = 0, pair = 0; i < classes; ++i) {
      for (std::int64_t j = i + 1; j < classes; ++j) visit(pair++, i, j);
    }
  }

  Result<ValueId> Scores(OpContext& op, const Dims& counts) const {
    const Numbers64 coefficients = Numbers(op, "coefficients");
    const Numbers64 rho = Numbers(op, "rho");
    GR_REQUIRE(classes > 1 && std::ranges::min(counts) >= 0 &&
                   std::ranges::max(counts) <= std::ssize(coefficients) && std::ssize(rho) == pairs,
               "vectors_per_class and rho do not fit {} classes", classes);
    Dims starts(classes + 1);
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
    const std::int64_t vectors = starts.back();
    GR_REQUIRE(std::ssize(coefficients) == (classes - 1) * vectors,
               "it has {} coefficients for {} support vectors", coefficients.size(), vectors);
    Numbers64 weights(vectors * pairs);
    ForEachPair([&](std::int64_t pair, std::int64_t i, std::int64_t j) {
      for (const auto& [own, row] : {std::pair(i, j - 1), std::pair(j, i)}) {
        for (std::int64_t v = starts[own]; v < starts[own + 1]; ++v)
          weights[v * pairs + pair] = coefficients[row * vectors + v];
      }
    });
    GR_ASSIGN(const ValueId alike, Similarities(op, "support_vectors", vectors));
    return PlusOffsets(
        op, op.Op("MatMul", {alike, NumbersAs(op, weights, {vectors, pairs}, kWide)}), rho);
  }

  ValueId Votes(OpContext& op, ValueId scores) const {
    Numbers64 swing(pairs * classes);
    Numbers64 if_all_lost(classes);
    ForEachPair([&](std::int64_t pair, std::int64_t i, std::int64_t j) {
      swing[pair * classes + i] = 1;
      swing[pair * classes + j] = -1;
      ++if_all_lost[j];
    });
    Emitter& emit = op.emit();
    const ValueId won = emit.Cast(op.Op("Greater", {scores, emit.Scalar(0, kWide)}), kWide);
    return PlusOffsets(op, op.Op("MatMul", {won, NumbersAs(op, swing, {pairs, classes}, kWide)}),
                       if_all_lost);
  }

  // Platt's scaling of each pair.
  Result<ValueId> Probabilities(OpContext& op, ValueId scores, const Numbers64& slopes) const {
    constexpr double kLeast = 1e-7;
    Emitter& emit = op.emit();
    const Numbers64 offsets = Numbers(op, "prob_b");
    GR_REQUIRE(std::ssize(slopes) == pairs && std::ssize(offsets) == pairs,
               "prob_a and prob_b need {} values", pairs);
    const ValueId odds =
        PlusOffsets(op, op.Op("Mul", {scores, NumbersAs(op, slopes, {pairs}, kWide)}), offsets);
    const ValueId first =
        op.Op("Clip", {op.Op("Sigmoid", {op.Op("Neg", {odds})}), emit.Scalar(kLeast, kWide),
                       emit.Scalar(1 - kLeast, kWide)});
    GR_TRY(emit.status());
    return emit.Kernel(kernel_op::kCoupleProbabilities, {first}, {},
                       {kWide, {emit.dims(first)[0], classes}});
  }
};

Status SvmClassifier(OpContext& op) {
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  GR_ASSIGN(const Tensor labels, ClassLabels(op));
  const Dims counts = op.Ints("vectors_per_class", {});
  const Numbers64 slopes = Numbers(op, "prob_a");
  op.Ignore("prob_b");
  if (counts.empty()) {
    GR_ASSIGN(ValueId scores, Similarities(op, "coefficients", labels.size()));
    scores = PlusOffsets(op, scores, Numbers(op, "rho"));
    return op.Return(
        {BestLabels(op, labels, scores), Single(op, Transformed(op, scores, transform))});
  }
  GR_REQUIRE(std::ssize(counts) == labels.size(), "it has {} labels for {} classes", labels.size(),
             counts.size());
  const OneAgainstOne machines{labels.size()};
  GR_ASSIGN(ValueId scores, machines.Scores(op, counts));
  const ValueId winners = BestLabels(op, labels, machines.Votes(op, scores));
  if (!slopes.empty()) {
    GR_ASSIGN(scores, machines.Probabilities(op, scores, slopes));
  } else if (machines.pairs == 1) {
    scores = BothClasses(op, scores, /*is_probability=*/false);
  }
  return op.Return({winners, Single(op, Transformed(op, scores, transform))});
}

}  // namespace

std::vector<OpDef> LinearModelOps() {
  return {{MlOpName("LinearClassifier"), 1, 1, LinearClassifier},
          {MlOpName("LinearRegressor"), 1, 1, LinearRegressor},
          {MlOpName("SVMClassifier"), 1, 1, SvmClassifier},
          {MlOpName("SVMRegressor"), 1, 1, SvmRegressor}};
}

}  // namespace greenroom
