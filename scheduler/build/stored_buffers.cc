#include "scheduler/build/stored_buffers.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/scratch/pages.h"
#include "base/scratch/weight_pages.h"
#include "base/text.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom {
namespace {

// `dims` with one element on each axis along which `layout` repeats.
Dims DistinctDims(const Layout& layout) {
  Dims dims = layout.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (layout.strides[axis] == 0 && dims[axis] > 1) dims[axis] = 1;
  }
  return dims;
}

// A weight that is mapped from a file need not stay resident once it is copied.
void DropIfMapped(const Tensor& data) {
  if (data.layout().IsDenseInSomeOrder()) DropFilePages(data.data(), data.type().bytes());
}

// The `fill` of a buffer that is not packed. It is a type so that it can be recognised.
struct PlainFill {
  Tensor data;
  Layout to;

  Status operator()(void* memory) const {
    StridedCopy({to.dims, data.layout().strides}, to, SizeOf(data.dtype()))
        .Run(data.data(), memory);
    DropIfMapped(data);
    return {};
  }
};

// The `fill` of one that is.
struct PackedFill {
  const Kernel* kernel;
  size_t input;
  std::optional<Packing::Slices> slices;
  Tensor data;

  Status operator()(void* memory) const {
    Status packed = kernel->Pack(input, data, memory);
    DropIfMapped(data);
    return packed;
  }
};

// Gives up the pages of a tensor that is read once from front to back, a huge page at a time.
class Consumer {
 public:
  explicit Consumer(const Tensor& data) : data_(data), kept_(data.data<std::byte>()) {}

  void DoneUpTo(const std::byte* position) {
    const std::byte* const end =
        position - reinterpret_cast<std::uintptr_t>(position) % kHugePage.count();
    if (end <= kept_) return;
    DiscardPages(data_.storage(), kept_, Bytes(end - kept_));
    kept_ = end;
  }

 private:
  const Tensor& data_;
  const std::byte* kept_;
};

void CopyInPieces(const Tensor& data, std::byte* to) {
  const size_t size = data.type().bytes().count();
  const size_t piece = kHugePage.count();
  Consumer consumer(data);
  for (size_t done = 0, length = 0; done < size; done += length) {
    const std::byte* const from = data.data<std::byte>() + done;
    length = std::min(size - done, piece - reinterpret_cast<std::uintptr_t>(from) % piece);
    std::memcpy(to + done, from, length);
    consumer.DoneUpTo(from + length);
  }
  DropIfMapped(data);
}

// For a matrix whose slices are groups of columns, and which nobody else holds. After each piece,
// the remaining columns move together, and the pages behind them are given up.
Status PackNarrowing(const PackedFill& fill, Packing::Slices slices, std::byte* to) {
  constexpr std::int64_t kPieces = 3;
  const Tensor& data = fill.data;
  const std::int64_t rows = data.dims()[0];
  const std::int64_t at_once = (data.dims()[1] - 1) / (kPieces * slices.count) + 1;
  const std::int64_t step = at_once * slices.count;
  const size_t element = SizeOf(data.dtype());
  std::byte* const first = data.data<std::byte>();
  for (std::int64_t left = data.dims()[1];; left -= step, to += at_once * slices.size.count()) {
    const Layout piece{{rows, std::min(step, left)}, {left, 1}, data.layout().offset};
    GR_TRY(fill.kernel->Pack(fill.input, data.View(piece), to));
    if (left <= step) return {};
    const size_t kept = (left - step) * element;
    for (std::int64_t row = 0; row < rows; ++row)
      std::memmove(first + row * kept, first + (row * left + step) * element, kept);
    DiscardPages(data.storage(), first + rows * kept, Bytes(rows * step * element));
  }
}

// In pieces only if it is large, and its source can be given up piece by piece.
Status PackInPieces(const PackedFill& fill, std::byte* to) {
  constexpr Bytes kPiece = Bytes::MiB(8);
  const Layout& whole = fill.data.layout();
  if (fill.slices && fill.slices->axis == 1 && whole.rank() == 2 && whole.IsDense() &&
      fill.data.type().bytes() >= kPiece && fill.data.storage().use_count() == 1 &&
      !MovableSize(fill.data.storage()).empty())
    return PackNarrowing(fill, *fill.slices, to);
  if (!fill.slices || fill.data.type().bytes() < kPiece + kPiece || !whole.IsDenseInSomeOrder())
    return fill(to);
  const auto [axis, count, size] = *fill.slices;
  const std::int64_t total = whole.dims[axis];
  if (whole.strides[axis] * total != fill.data.size()) return fill(to);
  // With several slices for each thread, however deep they are.
  const size_t at_once = std::max<size_t>(kPiece.count() / size.count(), 8);
  const std::int64_t step = count * static_cast<std::int64_t>(at_once);
  const size_t apart = whole.strides[axis] * SizeOf(fill.data.dtype());
  Consumer consumer(fill.data);
  for (std::int64_t done = 0; done < total; done += step, to += at_once * size.count()) {
    const std::int64_t length = std::min(step, total - done);
    GR_TRY(fill.kernel->Pack(fill.input, fill.data.View(whole.Sliced(axis, done, length, 1)), to));
    consumer.DoneUpTo(fill.data.data<std::byte>() + (done + length) * apart);
  }
  DropIfMapped(fill.data);
  return {};
}

Buffer WithSource(Buffer buffer, const Tensor& data, std::string_view target) {
  buffer.source = data.storage();
  if (data.dtype() == DType::kString) buffer.strings = data.storage();
  buffer.form = Format("{} {} {} {}", data.type().ToString(), ToString(data.layout().strides),
                       data.layout().offset, target);
  return buffer;
}

}  // namespace

Layout CompactLayout(const Tensor& constant) {
  const Layout& layout = constant.layout();
  return Layout::DenseInOrder(DistinctDims(layout), layout.MemoryOrder()).BroadcastTo(layout.dims);
}

Buffer StoredBuffer(Buffer::Kind kind, const Value& value, const Tensor& data, DeviceId device,
                    const Layout& layout) {
  const Dims dims = DistinctDims(layout);
  return {kind, value.name, device, TensorType{data.dtype(), dims}.bytes(),
          PlainFill{data, {dims, layout.strides}}};
}

const Tensor* VerbatimSource(const Buffer& buffer) {
  const auto* const fill = buffer.fill.target<PlainFill>();
  if (fill == nullptr || fill->to.dims != fill->data.dims()) return nullptr;
  return fill->to.SameStrides(fill->data.layout()) ? &fill->data : nullptr;
}

std::shared_ptr<std::byte> MappedContents(const Buffer& buffer, Bytes alignment) {
  const Tensor* const data = VerbatimSource(buffer);
  if (data == nullptr || !IsMappedWeight(data->storage()) ||
      reinterpret_cast<std::uintptr_t>(data->data()) % alignment.count() != 0)
    return nullptr;
  return {data->storage(), data->data<std::byte>()};
}

Status FillAndDropSource(Buffer& buffer, void* memory) {
  Status filled;
  if (const Tensor* const data = VerbatimSource(buffer)) {
    CopyInPieces(*data, static_cast<std::byte*>(memory));
  } else if (const auto* const packed = buffer.fill.target<PackedFill>()) {
    filled = PackInPieces(*packed, static_cast<std::byte*>(memory));
  } else {
    filled = buffer.fill(memory);
  }
  buffer.fill = nullptr;
  return filled;
}

Result<bool> PacksTo(const Buffer& buffer, const Tensor& bytes) {
  const auto* const fill = buffer.fill.target<PackedFill>();
  const Layout& whole = fill->data.layout();
  const auto agrees = [&](const Tensor& part, size_t start, size_t size) -> Result<bool> {
    // What a kernel leaves unwritten then counts as equal.
    const std::span<const std::byte> saved(bytes.data<std::byte>() + start, size);
    GR_ASSIGN(const Tensor ours, Tensor::FromBytes({DType::kUint8, {std::ssize(saved)}}, saved));
    GR_TRY(fill->kernel->Pack(fill->input, part, ours.data()));
    DropIfMapped(fill->data);
    return std::memcmp(ours.data(), saved.data(), size) == 0;
  };
  if (!fill->slices) return agrees(fill->data, 0, buffer.size.count());
  const auto [axis, count, size] = *fill->slices;
  const std::int64_t total = whole.dims[axis];
  for (const std::int64_t slice : {std::int64_t{0}, (total - 1) / count}) {
    const Layout part =
        whole.Sliced(axis, slice * count, std::min(count, total - slice * count), 1);
    const size_t start = slice * size.count();
    GR_ASSIGN(const bool same, agrees(fill->data.View(part), start,
                                      std::min(size.count(), buffer.size.count() - start)));
    if (!same) return false;
  }
  return true;
}

void FillFrom(Buffer& buffer, const Tensor& bytes) {
  buffer.fill = PlainFill{bytes, bytes.layout()};
}

BufferId ConstantBuffers::Plain(ValueId constant, DeviceId device, const Layout& layout) {
  const Tensor& data = *graph_.constant(constant);
  Dims strides = layout.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (layout.dims[axis] == 1) strides[axis] = 0;
  }
  BufferId& buffer = known_[{constant, device, strides, ""}];
  if (!buffer.valid()) {
    buffer = tasks_.buffers.Add(WithSource(
        StoredBuffer(Buffer::Kind::kConstant, graph_.values[constant], data, device, layout), data,
        ToString(strides)));
  }
  return buffer;
}

BufferId ConstantBuffers::Packed(ValueId constant, DeviceId device, const Kernel& kernel,
                                 const Packing& packing) {
  BufferId& buffer = known_[{constant, device, {}, packing.format}];
  if (!buffer.valid()) {
    buffer = tasks_.buffers.Add(
        WithSource({Buffer::Kind::kConstant, graph_.values[constant].name, device, packing.size,
                    PackedFill{&kernel, packing.input, packing.slices, *graph_.constant(constant)}},
                   *graph_.constant(constant), packing.format));
    tasks_.buffers[buffer].packed = true;
  }
  return buffer;
}

}  // namespace greenroom
