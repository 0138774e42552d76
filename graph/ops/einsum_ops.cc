// Einsum, as views, sums, and products of two operands at a time.

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

// A label is a letter's code. The axes of an ellipsis have the codes below kMaxRank, which are
// aligned at their end.
using Labels = Dims;
using PerLabel = std::array<std::int64_t, 128>;
constexpr auto kEllipsisEnd = static_cast<std::int64_t>(kMaxRank);

bool Has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

std::string Spelt(std::int64_t label) {
  return label < kEllipsisEnd ? "an axis of the ellipsis"
                              : std::string(1, static_cast<char>(label));
}

// The labels of `term`, whose ellipsis, if it has one, stands for `spanned` axes.
Result<Labels> ParseTerm(std::string_view term, std::int64_t spanned) {
  Labels labels;
  const size_t ellipsis = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    const char letter = term[i];
    if (i == ellipsis) {
      for (std::int64_t left = spanned; left > 0; --left) labels.push_back(kEllipsisEnd - left);
      i += 2;
      continue;
    }
    GR_REQUIRE((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
               "the term {} has more than letters and one ellipsis", Quoted(term));
    labels.push_back(static_cast<unsigned char>(letter));
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
  std::array<Dim, std::tuple_size_v<PerLabel>> sizes;
};

Result<Equation> ReadEquation(OpContext& op) {
  std::optional<std::string> text = op.Find<std::string>("equation");
  GR_REQUIRE(text, "it needs an equation");
  std::erase(*text, ' ');
  const size_t arrow = text->find("->");
  const std::string left = text->substr(0, arrow) + ",";
  const auto terms = static_cast<size_t>(std::ranges::count(left, ','));
  GR_REQUIRE(terms == op.inputs().size(), "the equation {} has {} terms for {} inputs",
             Quoted(*text), terms, op.inputs().size());

  Equation equation;
  equation.sizes.fill(1);
  PerLabel uses{};
  for (size_t i = 0, start = 0; i < terms; ++i) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const Shape dims = op.dims(i);
    GR_ASSIGN(Labels labels, ParseTerm(term, std::ssize(dims) + 3 - std::ssize(term)));
    GR_REQUIRE(labels.size() == dims.size(), "the term {} does not fit input {}, which is {}",
               Quoted(term), i, ToString(dims));
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const std::int64_t label = labels[axis];
      Dim& size = equation.sizes[label];
      if (KnownEqual(size, 1)) size = dims[axis];
      // Only different operands broadcast.
      const Dim own = dims[std::ranges::find(labels, label) - labels.begin()];
      GR_REQUIRE(dims[axis] == own, "{} has the sizes {} and {}", Spelt(label), own, dims[axis]);
      if (!KnownEqual(own, 1) && own != size && size == 1) size = own;
      GR_REQUIRE(KnownEqual(own, 1) || own == size || own == 1, "{} has the sizes {} and {}",
                 Spelt(label), size, own);
      ++uses[label];
    }
    equation.inputs.push_back(std::move(labels));
  }

  for (std::int64_t label = 0; label < std::ssize(uses); ++label) {
    if (label < kEllipsisEnd ? uses[label] > 0 : uses[label] == 1 && arrow == std::string::npos)
      equation.output.push_back(label);
  }
  if (arrow == std::string::npos) return equation;
  const std::int64_t spanned = std::ssize(equation.output);
  GR_ASSIGN(equation.output, ParseTerm(std::string_view(*text).substr(arrow + 2), spanned));
  for (const std::int64_t label : equation.output) {
    GR_REQUIRE(uses[label] > 0 && std::ranges::count(equation.output, label) == 1,
               "{} must be in an input, and only once in the output", Spelt(label));
  }
  return equation;
}

// Its labels differ, and none has size 1.
struct Operand {
  ValueId value;
  Labels labels;
};

class Contraction {
 public:
  Contraction(OpContext& op, const Equation& equation) : op_(op), equation_(equation) {
    for (size_t i = 0; i < equation.inputs.size(); ++i) {
      const bool rounds_between = equation.inputs.size() > 2;
      Add(WithDistinctAxes(rounds_between ? op.emit().Unrounded(op.in(i)) : op.in(i),
                           equation.inputs[i]));
    }
    for (const std::int64_t label : equation.output) ++uses_[label];
  }

  ValueId Run() {
    for (size_t left = operands_.size(); left > 0; --left) Add(Summed(Take(0)));
    while (operands_.size() > 1 && op_.emit().status().ok()) {
      const auto [first, second] = CheapestPair();
      const Operand b = Take(second);
      const Operand a = Take(first);
      Add(Product(a, b));
    }
    return Arranged(operands_[0], equation_.output, SizesOf(equation_.output));
  }

 private:
  void Add(Operand operand) {
    for (const std::int64_t label : operand.labels) ++uses_[label];
    operands_.push_back(std::move(operand));
  }

  Operand Take(size_t i) {
    Operand operand = std::move(operands_[i]);
    operands_.erase(operands_.begin() + static_cast<std::ptrdiff_t>(i));
    for (const std::int64_t label : operand.labels) --uses_[label];
    return operand;
  }

  Shape SizesOf(const Labels& labels) const {
    Shape sizes;
    for (const std::int64_t label : labels) sizes.push_back(equation_.sizes[label]);
    return sizes;
  }

  // Without its axes of size 1, and along the diagonal of those that share a label.
  Operand WithDistinctAxes(ValueId value, const Labels& labels) const {
    Emitter& emit = op_.emit();
    const Shape dims = emit.dims(value);
    Operand x;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!KnownEqual(dims[axis], 1)) x.labels.push_back(labels[axis]);
    }
    x.value = emit.Reshape(value, SizesOf(x.labels));
    for (const std::int64_t label : Labels(x.labels)) {
      const std::int64_t count = std::ranges::count(x.labels, label);
      if (count == 1) continue;
      Dims order = AllAxes(x.labels.size());
      std::ranges::stable_partition(order, [&](std::int64_t i) { return x.labels[i] != label; });
      const std::int64_t size = equation_.sizes[label].Fix();
      std::int64_t merged = 1;
      std::int64_t step = 0;
      for (std::int64_t i = 0; i < count; ++i, merged *= size) step += merged;
      std::erase(x.labels, label);
      const ValueId flat =
          emit.Reshape(emit.Transpose(x.value, order), Concatenated(SizesOf(x.labels), {merged}));
      x.value = emit.Slice(flat, x.labels.size(), 0, size, step);
      x.labels.push_back(label);
    }
    return x;
  }

  // Over the labels that nothing else has.
  Operand Summed(const Operand& x) const {
    Dims axes;
    Labels kept;
    for (std::int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
      if (uses_[x.labels[axis]] == 0) axes.push_back(axis);
      if (uses_[x.labels[axis]] > 0) kept.push_back(x.labels[axis]);
    }
    if (axes.empty()) return x;
    return {op_.Op("ReduceSum", {x.value}, {{"axes", axes}, {"keepdims", 0}}), kept};
  }

  // `x` with its axes as `order` lists their labels, reshaped to `dims`.
  ValueId Arranged(const Operand& x, const Labels& order, Shape dims) const {
    Dims permutation;
    for (const std::int64_t label : order) {
      const auto found = std::ranges::find(x.labels, label);
      if (found != x.labels.end()) permutation.push_back(found - x.labels.begin());
    }
    return op_.emit().Reshape(op_.emit().Transpose(x.value, permutation), std::move(dims));
  }

  // It must not depend on a hint, or the order of the sums would.
  static double Weight(Dim size) { return size.is_fixed() ? static_cast<double>(size.hint()) : 64; }

  // The two operands whose product is smallest, among the first few.
  std::pair<size_t, size_t> CheapestPair() const {
    constexpr size_t kMostCompared = 16;
    std::pair<size_t, size_t> best = {0, 1};
    double least = -1;
    for (size_t j = 1; j < std::min(operands_.size(), kMostCompared); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Labels& a = operands_[i].labels;
        const Labels& b = operands_[j].labels;
        double size = 1;
        for (const std::int64_t label : a) {
          if (!Has(b, label) || uses_[label] > 2) size *= Weight(equation_.sizes[label]);
        }
        for (const std::int64_t label : b) {
          if (!Has(a, label)) size *= Weight(equation_.sizes[label]);
        }
        if (least >= 0 && size >= least) continue;
        least = size;
        best = {i, j};
      }
    }
    return best;
  }

  Operand Product(const Operand& a, const Operand& b) const {
    Labels batch;
    Labels rows;
    Labels depth;
    Labels columns;
    for (const std::int64_t label : a.labels) {
      (!Has(b.labels, label) ? rows : (uses_[label] > 0 ? batch : depth)).push_back(label);
    }
    std::ranges::copy_if(b.labels, std::back_inserter(columns),
                         [&](std::int64_t label) { return !Has(a.labels, label); });
    const auto matrices = [&](const Operand& x, const Labels& down, const Labels& across) {
      return Arranged(x, Concatenated(Concatenated(batch, down), across),
                      Concatenated(SizesOf(batch),
                                   {ElementCount(SizesOf(down)), ElementCount(SizesOf(across))}));
    };
    const ValueId product = op_.Op(depth.empty() ? "Mul" : "MatMul",
                                   {matrices(a, rows, depth), matrices(b, depth, columns)});
    const Labels labels = Concatenated(Concatenated(batch, rows), columns);
    return {op_.emit().Reshape(product, SizesOf(labels)), labels};
  }

  OpContext& op_;
  const Equation& equation_;
  std::vector<Operand> operands_;
  PerLabel uses_{};  // By those operands and the output.
};

Status Einsum(OpContext& op) {
  constexpr size_t kMostOperands = 1024;
  GR_TRY(op.RequireSameType());
  GR_REQUIRE(IsFloat(op.dtype(0)) || IsInteger(op.dtype(0)), "it does not take {} input",
             NameOf(op.dtype(0)));
  GR_REQUIRE(op.inputs().size() <= kMostOperands, "it has more than the limit of {} inputs",
             kMostOperands);
  GR_ASSIGN(const Equation equation, ReadEquation(op));
  return op.Return(op.emit().Cast(Contraction(op, equation).Run(), op.dtype(0)));
}

}  // namespace

std::vector<OpDef> EinsumOps() { return {{"Einsum", 1, OpDef::kMany, Einsum}}; }

}  // namespace greenroom
