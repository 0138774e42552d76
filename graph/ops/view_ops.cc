// Ops that only rearrange their input, and so become views of it.

#include <algorithm>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

Status Reshape(OpContext& op) {
  const Shape input = op.dims(0);
  GR_ASSIGN(const Shape asked, op.StaticSizes(1));
  const bool zero_copies = op.Int("allowzero", 0) == 0;
  const auto mismatch = [&] {
    return InvalidArgument("{} cannot be reshaped to {}", ToString(input), ToString(asked));
  };
  Shape dims = asked;
  // An axis that is copied counts as 1 on both sides, so that an empty one hides no other's size.
  Shape from = input;
  Shape to = asked;
  std::optional<size_t> inferred;
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool is_same = i < input.size() && KnownEqual(dims[i], input[i]);
    if (zero_copies && (is_same || dims[i] == 0)) {
      if (i >= input.size()) return mismatch();
      dims[i] = input[i];
      from[i] = to[i] = 1;
    } else if (dims[i] == -1 && !inferred) {
      inferred = i;
      dims[i] = to[i] = 1;
    }
  }
  GR_TRY((SymbolicType{op.dtype(0), dims}.Check()));
  if (inferred) {
    if (ElementCount(to) == 0 || ElementCount(from) % ElementCount(to) != 0) return mismatch();
    dims[*inferred] = ElementCount(from) / ElementCount(to);
  }
  // What only restates a shape ties each axis to its formula, which says more than their product.
  if (!KnownEqual(ElementCount(dims), ElementCount(input)) && dims.hint() == input.hint())
    std::ignore = dims == input;
  if (ElementCount(dims) != ElementCount(input)) return mismatch();
  return op.Return(op.emit().Reshape(op.in(0), dims));
}

Status Flatten(OpContext& op) {
  const Shape input = op.dims(0);
  std::int64_t axis = op.Int("axis", 1);
  if (axis != std::ssize(input)) {
    GR_ASSIGN(axis, NormalizeAxis(axis, input.size()));
  }
  return op.Return(op.emit().Reshape(op.in(0), {ElementCount(DimsBetween(input, 0, axis)),
                                                ElementCount(DimsBetween(input, axis))}));
}

Status Squeeze(OpContext& op) {
  const Shape input = op.dims(0);
  GR_ASSIGN(const std::optional<Dims> asked, op.InputOrAttribute(1, "axes"));
  GR_ASSIGN(const Dims axes, NormalizeAxes(asked.value_or(Dims()), input.size()));
  Shape dims;
  for (std::int64_t i = 0; i < std::ssize(input); ++i) {
    const bool dropped = axes.empty() ? input[i] == 1 : std::ranges::count(axes, i) > 0;
    GR_REQUIRE(!dropped || input[i] == 1, "axis {} of {} is not of size 1", i, ToString(input));
    if (!dropped) dims.push_back(input[i]);
  }
  return op.Return(op.emit().Reshape(op.in(0), dims));
}

Status Unsqueeze(OpContext& op) {
  Shape dims = op.dims(0);
  GR_ASSIGN(const std::optional<Dims> asked, op.InputOrAttribute(1, "axes"));
  GR_REQUIRE(asked && asked->size() <= kMaxRank, "it needs a list of at most {} axes", kMaxRank);
  GR_ASSIGN(Dims axes, NormalizeAxes(*asked, dims.size() + asked->size()));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return op.Return(op.emit().Reshape(op.in(0), dims));
}

Status Transpose(OpContext& op) {
  const size_t rank = op.dims(0).size();
  Dims reversed = AllAxes(rank);
  std::ranges::reverse(reversed);
  GR_ASSIGN(const Dims permutation, NormalizeAxes(op.Ints("perm", reversed), rank));
  GR_REQUIRE(permutation.size() == rank, "perm is {} for rank {}", ToString(permutation), rank);
  return op.Return(op.emit().Transpose(op.in(0), permutation));
}

Status Expand(OpContext& op) {
  GR_ASSIGN(const Shape asked, op.StaticSizes(1));
  const std::optional<Shape> dims = BroadcastDims(op.dims(0), asked);
  GR_REQUIRE(dims, "{} does not broadcast to {}", ToString(op.dims(0)), ToString(asked));
  return op.Return(op.emit().Expand(op.in(0), *dims));
}

Status Slice(OpContext& op) {
  const Shape input = op.dims(0);
  GR_ASSIGN(const std::optional<Shape> starts, op.SizesOrAttribute(1, "starts"));
  GR_ASSIGN(const std::optional<Shape> ends, op.SizesOrAttribute(2, "ends"));
  GR_ASSIGN(const std::optional<Dims> asked_axes, op.InputOrAttribute(3, "axes"));
  GR_ASSIGN(const std::optional<Dims> asked_steps, op.InputOrAttribute(4, "steps"));
  GR_REQUIRE(starts && ends, "it needs starts and ends");
  const size_t count = starts->size();
  GR_ASSIGN(const Dims axes, NormalizeAxes(asked_axes.value_or(AllAxes(count)), input.size()));
  const Dims steps = asked_steps.value_or(Dims(count, 1));
  GR_REQUIRE(ends->size() == count && axes.size() == count && steps.size() == count,
             "starts, ends, axes and steps differ in length");

  ValueId result = op.in(0);
  for (size_t i = 0; i < count; ++i) {
    GR_REQUIRE(steps[i] != 0, "a step is 0");
    const Dim size = input[axes[i]];
    if (KnownEqual(size, 0)) continue;
    const std::int64_t longest = size.is_fixed() ? size.hint() : DimRange().highest;
    const std::int64_t step = std::clamp(steps[i], -longest, longest);
    const auto position = [&](Dim index, std::int64_t lowest) {
      index = Max(index, -longest - 1);
      return Clamp(index < 0 ? index + size : index, lowest, step > 0 ? size : size - 1);
    };
    const Dim start = position((*starts)[i], 0);
    const Dim end = position((*ends)[i], step > 0 ? 0 : -1);
    const Dim span = Max(step > 0 ? end - start : start - end, 0);
    result = op.emit().Slice(result, axes[i], start, (span - 1) / std::abs(step) + 1, step);
  }
  return op.Return(result);
}

Status Split(OpContext& op) {
  const Shape input = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), input.size()));
  GR_ASSIGN(const std::optional<Shape> asked, op.SizesOrAttribute(1, "split"));
  const auto parts = static_cast<std::int64_t>(op.output_count());
  GR_REQUIRE(
      parts > 0 && op.Int("num_outputs", parts) == parts && (!asked || std::ssize(*asked) == parts),
      "the number of parts differs from its {} outputs", parts);
  std::vector<ValueId> outputs;
  Dim left = input[axis];
  for (std::int64_t i = 0; i < parts; ++i) {
    const Dim size = asked ? (*asked)[i] : Min(left, (input[axis] + parts - 1) / parts);
    GR_REQUIRE(size >= 0 && size <= left && (i + 1 < parts || size == left),
               "the parts do not add up to {}", input[axis]);
    outputs.push_back(op.emit().Slice(op.in(0), axis, input[axis] - left, size));
    left -= size;
  }
  return op.Return(outputs);
}

Status Tile(OpContext& op) {
  Emitter& emit = op.emit();
  Shape dims = op.dims(0);
  GR_ASSIGN(const Shape repeats, op.StaticSizes(1));
  GR_REQUIRE(repeats.size() == dims.size(), "repeats is {} for {}", ToString(repeats),
             ToString(dims));
  ValueId result = op.in(0);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (KnownEqual(repeats[axis], 1)) continue;
    Shape split =
        Concatenated(Concatenated(DimsBetween(dims, 0, axis), {1}), DimsBetween(dims, axis));
    result = emit.Reshape(result, split);
    split[axis] = repeats[axis];
    result = emit.Expand(result, split);
    GR_TRY(emit.status());
    dims[axis] *= repeats[axis];
    result = emit.Reshape(result, dims);
  }
  return op.Return(result);
}

Status Rearrange(OpContext& op, const Shape& split, const Dims& permutation, const Shape& joined) {
  Emitter& emit = op.emit();
  return op.Return(
      emit.Reshape(emit.Transpose(emit.Reshape(op.in(0), split), permutation), joined));
}

// A block may exceed an empty axis, as long as no size overflows.
bool FitsBlocks(Dim size, std::int64_t block) {
  return block > 0 && size % block == 0 && (block <= 256 || size > 0);
}

Status DepthToSpace(OpContext& op) {
  const Shape x = op.dims(0);
  const std::int64_t b = op.Int("blocksize", 0);
  const std::string mode = op.String("mode", "DCR");
  GR_REQUIRE(x.size() == 4 && FitsBlocks(x[1], b) && x[1] / b % b == 0,
             "{} cannot be cut into blocks of {}", ToString(x), b);
  GR_REQUIRE(mode == "DCR" || mode == "CRD", "mode is {}", Quoted(mode));
  const Dim c = x[1] / b / b;
  const Shape joined = {x[0], c, x[2] * b, x[3] * b};
  return mode == "DCR" ? Rearrange(op, {x[0], b, b, c, x[2], x[3]}, {0, 3, 4, 1, 5, 2}, joined)
                       : Rearrange(op, {x[0], c, b, b, x[2], x[3]}, {0, 1, 4, 2, 5, 3}, joined);
}

Status SpaceToDepth(OpContext& op) {
  const Shape x = op.dims(0);
  const std::int64_t b = op.Int("blocksize", 0);
  GR_REQUIRE(x.size() == 4 && FitsBlocks(x[2], b) && FitsBlocks(x[3], b),
             "{} cannot be cut into blocks of {}", ToString(x), b);
  const std::string mode = op.String("mode", "DCR");
  GR_REQUIRE(mode == "DCR" || mode == "CRD", "mode is {}, not DCR or CRD", Quoted(mode));
  return Rearrange(op, {x[0], x[1], x[2] / b, b, x[3] / b, b},
                   mode == "DCR" ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4},
                   {x[0], x[1] * b * b, x[2] / b, x[3] / b});
}

}  // namespace

std::vector<OpDef> ViewOps() {
  return {
      {"Identity", 1, 1, [](OpContext& op) { return op.Return(op.in(0)); }},
      {"Reshape", 2, 2, Reshape, 1},
      {"Flatten", 1, 1, Flatten},
      {"Squeeze", 1, 2, Squeeze, 1},
      {"Unsqueeze", 1, 2, Unsqueeze, 1},
      {"Transpose", 1, 1, Transpose},
      {"Expand", 2, 2, Expand, 1},
      {"Slice", 1, 5, Slice, 1},
      {"Split", 1, 2, Split, 1},
      {"Tile", 2, 2, Tile, 1},
      {"DepthToSpace", 1, 1, DepthToSpace},
      {"SpaceToDepth", 1, 1, SpaceToDepth},
  };
}

}  // namespace greenroom
