#include "graph/ops/window.h"

#include <algorithm>

#include "graph/ops/operands.h"

namespace greenroom {

Status CheckExtents(std::string_view name, const Shape& values, size_t count, std::int64_t lowest) {
  const auto fits = [&](Dim value) { return value >= lowest && value <= kLargestExtent; };
  GR_REQUIRE(values.size() == count && std::ranges::all_of(values, fits),
             "{} is {}, and must be {} values from {} to {}", name, ToString(values), count, lowest,
             kLargestExtent);
  return {};
}

Result<Window> ReadWindow(OpContext& op, const Shape& input, const Dims& kernel) {
  GR_REQUIRE(input.size() >= 3, "the input {} has no spatial axis", ToString(input));
  const size_t rank = input.size() - 2;
  const Dims pads = op.Ints("pads", Dims(2 * rank, 0));
  Window window{.input = DimsBetween(input, 2),
                .kernel = kernel,
                .strides = op.Ints("strides", Dims(rank, 1)),
                .dilations = op.Ints("dilations", Dims(rank, 1)),
                .before = DimsBetween(pads, 0, rank),
                .after = DimsBetween(pads, rank, 2 * rank),
                .auto_pad = op.String("auto_pad", "NOTSET")};
  GR_TRY(CheckExtents("the input's spatial shape", window.input, rank, 1));
  GR_TRY(CheckExtents("the kernel's shape", kernel, rank, 1));
  GR_TRY(CheckExtents("strides", window.strides, rank, 1));
  GR_TRY(CheckExtents("dilations", window.dilations, rank, 1));
  GR_TRY(CheckExtents("pads", pads, 2 * rank, 0));
  const std::string& mode = window.auto_pad;
  GR_REQUIRE(mode == "NOTSET" || mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER",
             "auto_pad is {}", Quoted(mode));
  if (mode == "VALID") window.before = window.after = Dims(rank, 0);
  return window;
}

Result<Shape> Slide(Window& window, bool round_up) {
  Shape output;
  for (size_t i = 0; i < window.input.size(); ++i) {
    const Dim size = window.input[i];
    const std::int64_t stride = window.strides[i];
    if (window.PadsToSame()) {
      const Dim covered = (size - 1) / stride * stride + window.Reach(i);
      window.SplitPadding(i, Max(covered - size, 0));
    }
    const bool rounds = round_up && window.auto_pad == "NOTSET";
    const Dim room =
        size + window.before[i] + window.after[i] - window.Reach(i) + (rounds ? stride - 1 : 0);
    GR_REQUIRE(room >= 0, "a window of {} does not fit an input of {}", ToString(window.kernel),
               ToString(window.input));
    Dim count = room / stride + 1;
    if (rounds) count = Min(count, (size + window.before[i] - 1) / stride + 1);
    GR_REQUIRE(Max(window.before[i], window.after[i]) <= size + kMostPaddingBeyondInput,
               "the padding exceeds the input by more than the limit of {}",
               kMostPaddingBeyondInput);
    // Any stride that leaves one position means the same, and the least is the easiest on kernels.
    if (size.is_fixed() && count == 1) {
      window.strides[i] =
          Clamp(size + window.before[i] + window.after[i] - window.Reach(i) + 1, 1, stride).Fix();
    }
    output.push_back(count);
  }
  return output;
}

ValueId PaddedCoordinates(OpContext& op, const Window& window, const Shape& counts, size_t axis) {
  Emitter& emit = op.emit();
  const Shape dims = Concatenated(window.kernel, counts);
  const auto integer = [&](Dim value) { return IntegerScalar(op, value); };
  const auto steps = [&](size_t along, std::int64_t step) {
    return emit.Reshape(op.Op("Range", {integer(0), integer(dims[along] * step), integer(step)}),
                        Concatenated({dims[along]}, Shape(dims.size() - along - 1, 1)));
  };
  return emit.Expand(op.Op("Add", {steps(axis, window.dilations[axis]),
                                   steps(counts.size() + axis, window.strides[axis])}),
                     dims);
}

}  // namespace greenroom
