// The gradient of a convolution's weights, all channels last. It is the matmul of dy, transposed,
// with the matrix that has a row for each window of x. That matrix exists a block at a time, and
// leaves out the windows in which all the block's taps fall in the padding.

#include "device/cpu/conv/window_axes.h"
#include "device/cpu/conv/winograd.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/nn/batch_sum.h"

namespace greenroom::cpu {
namespace {

using Range = WindowAxis::Range;
using Coordinates = std::array<std::int64_t, 3>;

struct Shape {
  WindowAxes axes;
  std::int64_t images;
  std::int64_t groups;
  std::int64_t inputs;  // The channels of one group.
  std::int64_t outputs;

  Coordinates Tap(std::int64_t tap) const {
    return {tap / axes[2].taps / axes[1].taps, tap / axes[2].taps % axes[1].taps,
            tap % axes[2].taps};
  }
};

// A window in the batch.
struct Window {
  std::int64_t image;
  Coordinates at;

  // In positions, through the whole batch.
  std::int64_t InOutput(const WindowAxes& axes) const {
    return ((image * axes[0].output + at[0]) * axes[1].output + at[1]) * axes[2].output + at[2];
  }
  // Likewise, the start of the input's row that a tap falls in, or -1 in the padding.
  std::int64_t InputRow(const WindowAxes& axes, const Coordinates& tap) const {
    std::int64_t row = image;
    for (size_t i = 0; i < 2; ++i) {
      const std::int64_t place = axes[i].InputAt(at[i], tap[i]);
      if (place < 0 || place >= axes[i].input) return -1;
      row = row * axes[i].input + place;
    }
    return row * axes[2].input;
  }
};

// The windows of an image in which some taps may fall inside the input.
struct Box {
  std::array<Range, 3> sides;

  Box(const Shape& shape, std::int64_t first_tap, std::int64_t last_tap) {
    for (size_t i = 0; i < 3; ++i) {
      sides[i] = {shape.axes[i].WindowsInside(shape.Tap(last_tap)[i]).begin,
                  shape.axes[i].WindowsInside(shape.Tap(first_tap)[i]).end};
    }
  }
  std::int64_t size() const { return sides[0].size() * sides[1].size() * sides[2].size(); }
  Window First(std::int64_t image) const {
    return {image, {sides[0].begin, sides[1].begin, sides[2].begin}};
  }
  // Steps along axis `innermost`, and on through the outer ones.
  void Advance(Window& window, size_t innermost = 2) const {
    for (size_t i = innermost + 1; i-- > 0;) {
      if (++window.at[i] < sides[i].end) return;
      window.at[i] = sides[i].begin;
    }
    ++window.image;
  }
};

template <class T>
class WindowProduct {
 public:
  // `threads` share each chunk of the batch.
  WindowProduct(const Shape& shape, int threads) : shape_(shape) {
    for (size_t i = 3; i-- > 0;) {
      if (span_ * shape.axes[i].taps * shape.inputs > kWideBlockColumns) break;
      span_ *= shape.axes[i].taps;
    }
    spans_ = TapCount(shape.axes) / span_;
    channels_ = Cut::AtMost(shape.inputs, kWideBlockColumns, span_ > 1 ? 1 : kColumnPadding);
    widest_ = PaddedColumns(span_ * channels_.size);
    deepest_ = std::min<std::int64_t>(kDeepest,
                                      kPackedBlockBytes / sizeof(T) / widest_ / kStaged * kStaged);
    rows_ = Cut::AtMost(shape.outputs, shape.outputs, 6)
                .SharedBy(threads, shape.groups * spans_ * channels_.count, 6, 48);
  }

  std::int64_t tasks() const { return shape_.groups * rows_.count * spans_ * channels_.count; }
  // In elements, for each thread.
  std::int64_t workspace() const {
    return PackedSize() + kCopiedRows * CopiedStride(deepest_) +
           kStaged * std::max(widest_, kCopiedRows);
  }

  // Sets one block of `dw` to its sum over `images`.
  void Run(const T* dy, const T* x, Range images, std::int64_t task, T* packed, T* dw) const {
    const auto take = [&](std::int64_t count) { return std::exchange(task, task / count) % count; };
    const std::int64_t piece = take(channels_.count);
    const std::int64_t tap = take(spans_) * span_;
    const std::int64_t row_block = take(rows_.count);
    const std::int64_t group = task;
    const std::int64_t first_row = group * shape_.outputs + row_block * rows_.size;
    const std::int64_t rows = rows_.SizeOf(row_block);
    const std::int64_t channels = channels_.SizeOf(piece);
    const std::int64_t stride = TapCount(shape_.axes) * shape_.inputs;
    dy += first_row;
    x += group * shape_.inputs + piece * channels_.size;
    dw += first_row * stride + tap * shape_.inputs + piece * channels_.size;
    T* const copied = packed + PackedSize();
    T* const staged = copied + kCopiedRows * CopiedStride(deepest_);

    const Box box(shape_, tap, tap + span_ - 1);
    if (box.size() == 0) {
      for (std::int64_t r = 0; r < rows; ++r) std::fill_n(dw + r * stride, span_ * channels, 0);
      return;
    }
    const Cut depth = Cut::AtMost(images.size() * box.size(), deepest_, kStaged);
    Window window = box.First(images.begin);
    for (std::int64_t step = 0; step < depth.count; ++step) {
      BlockGemm<T> block{.columns = span_ * channels,
                         .depth = depth.SizeOf(step),
                         .a = {copied, CopiedStride(deepest_)},
                         .b = packed,
                         .b_stride = kColumnPadding,
                         .c_stride = stride,
                         .start_stride = stride,
                         .b_panel_stride = PanelStride(deepest_)};
      const T* gradients[kDeepest];
      for (std::int64_t k = 0; k < block.depth; k += kStaged) {
        const std::int64_t count = std::min(kStaged, block.depth - k);
        for (std::int64_t i = 0; i < count; ++i, box.Advance(window)) {
          gradients[k + i] = dy + window.InOutput(shape_.axes) * shape_.groups * shape_.outputs;
          Unfold(x, window, shape_.Tap(tap), channels, staged + i * widest_);
        }
        loops_.pack_panels({staged, widest_}, count, block.columns, packed + k * kColumnPadding,
                           block.b_panel_stride);
      }
      for (std::int64_t row = 0; row < rows; row += kCopiedRows) {
        block.rows = std::min(kCopiedRows, rows - row);
        for (std::int64_t k = 0; k < block.depth; k += kStaged) {
          const std::int64_t count = std::min(kStaged, block.depth - k);
          for (std::int64_t i = 0; i < count; ++i) {
            std::copy_n(gradients[k + i] + row, block.rows, staged + i * kCopiedRows);
          }
          loops_.copy({staged, 1, kCopiedRows}, block.rows, count, copied + k, block.a.row_stride);
        }
        block.c = dw + row * stride;
        block.start = step > 0 ? block.c : nullptr;
        loops_.multiply(block);
      }
    }
  }

 private:
  // Rows are gathered this many at a time, in the first-level cache, and packed from there.
  static constexpr std::int64_t kStaged = 8;
  static constexpr std::int64_t kDeepest = 384;

  std::int64_t PackedSize() const { return widest_ / kColumnPadding * PanelStride(deepest_); }

  // Writes what `span_` taps of a window read, from `tap` on.
  void Unfold(const T* x, const Window& window, Coordinates tap, std::int64_t channels,
              T* to) const {
    const WindowAxis& last = shape_.axes[2];
    const std::int64_t stride = shape_.groups * shape_.inputs;
    const std::int64_t along = std::min(span_, last.taps);
    const std::int64_t first = last.InputAt(window.at[2], tap[2]);
    const Range inside = last.Inside(first, last.dilation, along);
    const bool contiguous = last.dilation == 1 && channels == stride;
    for (std::int64_t done = 0; done < span_; done += along, to += along * channels) {
      const std::int64_t row = window.InputRow(shape_.axes, tap);
      if (row < 0 || inside.size() < along) std::fill_n(to, along * channels, 0);
      for (std::int64_t i = inside.begin; row >= 0 && i < inside.end;) {
        const std::int64_t count = contiguous ? inside.size() : 1;
        std::copy_n(x + (row + first + i * last.dilation) * stride, count * channels,
                    to + i * channels);
        i += count;
      }
      if (++tap[1] == shape_.axes[1].taps) tap = {tap[0] + 1, 0, 0};
    }
  }

  GemmLoops<T> loops_ = GemmLoops<T>::Get();
  Shape shape_;
  // A block has this many taps: one, or all of those along the last axes.
  std::int64_t span_ = 1;
  std::int64_t spans_;
  Cut channels_;
  Cut rows_;
  std::int64_t widest_;
  std::int64_t deepest_;
};

// With one channel in each group, the vectors run across the groups instead.
template <class T>
class DepthwiseProduct {
 public:
  explicit DepthwiseProduct(const Shape& shape) : shape_(shape) {}

  std::int64_t tasks() const { return CeilDiv(shape_.groups, kStrip); }
  std::int64_t workspace() const { return TapCount(shape_.axes) * kStrip; }

  void Run(const T* dy, const T* x, Range images, std::int64_t task, T* sums, T* dw) const {
    const WindowAxes& axes = shape_.axes;
    const std::int64_t channels = shape_.groups;
    const std::int64_t first = task * kStrip;
    const std::int64_t width = std::min(kStrip, channels - first);
    const std::int64_t taps = TapCount(axes);
    std::fill_n(sums, workspace(), 0);
    for (std::int64_t image = images.begin; image < images.end; ++image) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const Box box(shape_, tap, tap);
        const Coordinates at = shape_.Tap(tap);
        for (Window w = box.First(image); box.size() > 0 && w.image == image; box.Advance(w, 1)) {
          const std::int64_t input = w.InputRow(axes, at) + axes[2].InputAt(w.at[2], at[2]);
          loops_.add_column_dots({dy + w.InOutput(axes) * channels + first, channels},
                                 {x + input * channels + first, axes[2].stride * channels},
                                 box.sides[2].size(), width, sums + tap * kStrip);
        }
      }
    }
    loops_.copy({sums, 1, kStrip}, width, taps, dw + first * taps, taps);
  }

 private:
  static constexpr std::int64_t kStrip = 64;

  GemmLoops<T> loops_ = GemmLoops<T>::Get();
  Shape shape_;
};

template <class T>
BuiltKernel BuildWeightGradient(const KernelRequest& request, const Context& context) {
  const Dims& y = request.input(0).dims;
  const Dims& x = request.input(1).dims;
  const std::int64_t groups = request.node.Int("group");
  const Shape shape{ReadWindowAxes(request.node, x, y), x[0], groups, x[1] / groups, y[1] / groups};
  const std::int64_t size = ElementCount(request.output().dims);
  const std::int64_t windows = shape.images * OutputCount(shape.axes);
  const bool depthwise = groups > 1 && shape.inputs == 1 && shape.outputs == 1;
  const double nanoseconds =
      static_cast<double>(size) * static_cast<double>(windows) / (depthwise ? 5 : 30);
  if (depthwise) {
    return BuildBatchSum<T>(request, context, "highway", nanoseconds, DepthwiseProduct<T>(shape));
  }
  return BuildBatchSum<T>(request, context, "highway", nanoseconds,
                          WindowProduct<T>(shape, ThreadsPerChunk(request, context)));
}

}  // namespace

KernelDef ConvWeightGradKernel() {
  return {[](const Graph& graph, const Node& node) {
            return TakesWideFloat(graph, node) && graph.type(node.inputs[0]).dims.size() <= 5;
          },
          [](const KernelRequest& request, const Context& context) {
            if (SuitsWinograd(request)) return BuildWinograd(request, context);
            return BuildFloat<BuildWeightGradient<float>, BuildWeightGradient<double>>(request,
                                                                                       context);
          }};
}

}  // namespace greenroom::cpu
