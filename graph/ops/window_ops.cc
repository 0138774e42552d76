// Ops that slide a window over the spatial axes: convolutions and pools.

#include <algorithm>

#include "graph/kernel_ops.h"
#include "graph/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

// Small enough that no product of two overflows.
constexpr std::int64_t kLargestExtent = (1 << 30) - 1;
// Libraries take time and scratch space in proportion to these, whatever the size of the output.
constexpr std::int64_t kMostPaddingBeyondInput = 1 << 14;
constexpr std::int64_t kLargestTransposedStride = 1 << 10;

// Each member has one entry for each spatial axis.
struct Window {
  Dims input;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
  std::string auto_pad;

  std::int64_t Reach(size_t i) const { return (kernel[i] - 1) * dilations[i] + 1; }
  bool PadsToSame() const { return auto_pad.starts_with("SAME"); }

  void SplitPadding(size_t i, std::int64_t total) {
    before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  Attributes ToAttributes() const {
    return {{"kernel_shape", kernel},
            {"strides", strides},
            {"dilations", dilations},
            {"pads_begin", before},
            {"pads_end", after}};
  }
};

Status CheckExtents(std::string_view name, const Dims& values, size_t count, std::int64_t lowest) {
  const auto fits = [&](std::int64_t value) { return value >= lowest && value <= kLargestExtent; };
  GR_REQUIRE(values.size() == count && std::ranges::all_of(values, fits),
             "{} is {}, and must be {} values from {} to {}", name, ToString(values), count, lowest,
             kLargestExtent);
  return {};
}

Result<Window> ReadWindow(OpContext& op, const Dims& kernel) {
  GR_REQUIRE(op.dims(0).size() >= 3, "the input {} has no spatial axis", ToString(op.dims(0)));
  const size_t rank = op.dims(0).size() - 2;
  const Dims pads = op.Ints("pads", Dims(2 * rank, 0));
  Window window{.input = DimsBetween(op.dims(0), 2),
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

// Settles automatic padding and returns the number of window positions on each axis.
Result<Dims> Slide(Window& window, bool round_up) {
  Dims output;
  for (size_t i = 0; i < window.input.size(); ++i) {
    const std::int64_t size = window.input[i];
    const std::int64_t stride = window.strides[i];
    if (window.PadsToSame()) {
      const std::int64_t covered = (size - 1) / stride * stride + window.Reach(i);
      window.SplitPadding(i, std::max<std::int64_t>(covered - size, 0));
    }
    const bool rounds = round_up && window.auto_pad == "NOTSET";
    const std::int64_t room =
        size + window.before[i] + window.after[i] - window.Reach(i) + (rounds ? stride - 1 : 0);
    GR_REQUIRE(room >= 0, "a window of {} does not fit an input of {}", ToString(window.kernel),
               ToString(window.input));
    std::int64_t count = room / stride + 1;
    if (rounds && (count - 1) * stride >= size + window.before[i]) --count;
    GR_REQUIRE(std::max(window.before[i], window.after[i]) <= size + kMostPaddingBeyondInput,
               "the padding exceeds the input by more than the limit of {}",
               kMostPaddingBeyondInput);
    // Any stride that leaves one position means the same, and the least is the easiest on kernels.
    if (count == 1) {
      window.strides[i] = std::clamp<std::int64_t>(
          size + window.before[i] + window.after[i] - window.Reach(i) + 1, 1, stride);
    }
    output.push_back(count);
  }
  return output;
}

Result<Window> ReadConvolution(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_TRY(op.RequireSameType());
  const Dims weights = op.dims(1);
  GR_REQUIRE(weights.size() == op.dims(0).size() && ElementCount(weights) > 0,
             "weights of {} do not fit an input of {}", ToString(weights), ToString(op.dims(0)));
  const Dims kernel = DimsBetween(weights, 2);
  GR_REQUIRE(op.Ints("kernel_shape", kernel) == kernel, "kernel_shape differs from the weights' {}",
             ToString(kernel));
  return ReadWindow(op, kernel);
}

Status EmitConvolution(OpContext& op, std::string_view kernel, const Window& window,
                       std::int64_t channels, const Dims& spatial) {
  GR_REQUIRE(!op.has(2) || op.dims(2) == Dims{channels}, "the bias is {} for {} channels",
             ToString(op.dims(2)), channels);
  Attributes attributes = window.ToAttributes();
  attributes["group"] = op.Int("group", 1);
  return op.Return(
      op.emit().Kernel(kernel, {op.in(0), op.in(1), op.in(2)}, attributes,
                       {op.dtype(0), Concatenated({op.dims(0)[0], channels}, spatial)}));
}

Status ChannelMismatch(OpContext& op) {
  return InvalidArgument("weights of {} in {} groups do not fit an input of {}",
                         ToString(op.dims(1)), op.Int("group", 1), ToString(op.dims(0)));
}

Status Conv(OpContext& op) {
  GR_ASSIGN(Window window, ReadConvolution(op));
  const Dims weights = op.dims(1);
  const std::int64_t group = op.Int("group", 1);
  if (group < 1 || weights[0] % group != 0 || weights[1] * group != op.dims(0)[1]) {
    return ChannelMismatch(op);
  }
  GR_ASSIGN(const Dims spatial, Slide(window, /*round_up=*/false));
  return EmitConvolution(op, kernel_op::kConv, window, weights[0], spatial);
}

Status ConvTranspose(OpContext& op) {
  GR_ASSIGN(Window window, ReadConvolution(op));
  const Dims weights = op.dims(1);
  const std::int64_t group = op.Int("group", 1);
  if (group < 1 || weights[0] % group != 0 || weights[0] != op.dims(0)[1]) {
    return ChannelMismatch(op);
  }
  const size_t rank = window.input.size();
  const Dims extra = op.Ints("output_padding", Dims(rank, 0));
  GR_TRY(CheckExtents("output_padding", extra, rank, 0));
  const std::optional<Dims> asked = op.Find<Dims>("output_shape");
  if (asked) GR_TRY(CheckExtents("output_shape", *asked, rank, 1));
  Dims spatial;
  for (size_t i = 0; i < rank; ++i) {
    GR_REQUIRE(
        window.strides[i] <= kLargestTransposedStride && window.Reach(i) <= kMostPaddingBeyondInput,
        "the limits are {} for a stride and {} for the window", kLargestTransposedStride,
        kMostPaddingBeyondInput);
    const std::int64_t full = (window.input[i] - 1) * window.strides[i] + window.Reach(i);
    std::int64_t size = full + extra[i] - window.before[i] - window.after[i];
    if (asked || window.PadsToSame()) {
      size = asked ? (*asked)[i] : window.input[i] * window.strides[i];
      window.SplitPadding(i, std::max<std::int64_t>(full + extra[i] - size, 0));
    }
    window.after[i] = full - window.before[i] - size;
    spatial.push_back(size);
  }
  GR_TRY(CheckExtents("the output's spatial shape", spatial, rank, 1));
  return EmitConvolution(op, kernel_op::kConvTranspose, window, weights[1] * group, spatial);
}

Status Pool(OpContext& op, std::string_view kernel) {
  GR_ASSIGN(Window window, ReadWindow(op, op.Ints("kernel_shape", {})));
  GR_ASSIGN(const Dims spatial, Slide(window, op.Int("ceil_mode", 0) != 0));
  const size_t rank = spatial.size();
  Dims needed(rank);  // The padding at the end that the last window reaches.
  bool overhangs = false;
  for (size_t i = 0; i < rank; ++i) {
    GR_REQUIRE(std::max(window.before[i], window.after[i]) < window.Reach(i),
               "the padding must be smaller than the window");
    const std::int64_t end = (spatial[i] - 1) * window.strides[i] + window.Reach(i);
    needed[i] = std::max<std::int64_t>(end - window.before[i] - window.input[i], 0);
    overhangs |= needed[i] > window.after[i];
  }

  Emitter& emit = op.emit();
  ValueId x = op.in(0);
  bool counts_padding = kernel == kernel_op::kAveragePool && op.Int("count_include_pad", 0) != 0;
  if (counts_padding && overhangs) {
    // The average counts the declared padding but not what ceil_mode adds, so the first is made
    // real.
    const Dims pads =
        Concatenated(Concatenated({0, 0}, window.before), Concatenated({0, 0}, window.after));
    x = op.Op("Pad", {x, emit.Constant(Tensor::From({std::ssize(pads)}, pads))});
    for (size_t i = 0; i < rank; ++i) needed[i] -= window.after[i];
    window.before = window.after = Dims(rank, 0);
    counts_padding = false;
  }
  for (size_t i = 0; i < rank; ++i) window.after[i] = std::max(window.after[i], needed[i]);
  Attributes attributes = window.ToAttributes();
  attributes["count_include_pad"] = static_cast<std::int64_t>(counts_padding);
  op.Ignore("storage_order");  // It concerns MaxPool's indices, which are not supported.
  return op.Return(
      emit.Kernel(kernel, {x}, attributes,
                  {op.dtype(0), Concatenated(DimsBetween(op.dims(0), 0, 2), spatial)}));
}

}  // namespace

std::vector<OpDef> WindowOps() {
  return {
      {"Conv", 2, 3, Conv},
      {"ConvTranspose", 2, 3, ConvTranspose},
      {"MaxPool", 1, 1, [](OpContext& op) { return Pool(op, kernel_op::kMaxPool); }},
      {"AveragePool", 1, 1, [](OpContext& op) { return Pool(op, kernel_op::kAveragePool); }},
  };
}

}  // namespace greenroom
