#include "examples/graph_runner/batches.h"

#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <random>
#include <span>

#include "base/errors.h"
#include "graph/tensor/copy_elements.h"

namespace greenroom::runner {
namespace {

using Wide = __int128;

bool Fits(std::span<const std::int64_t> dims, std::span<const std::int64_t> wanted) {
  return std::ranges::equal(dims, wanted, [](std::int64_t dim, std::int64_t declared) {
    return declared == InputSpec::kUnknown || dim == declared;
  });
}

}  // namespace

Result<std::optional<Tensor>> Batches::Add(const InputSpec& spec, const std::string& path,
                                           const std::map<std::string, std::int64_t>& dim_sizes) {
  if (!spec.has_rank || spec.decides_shapes ||
      strcasecmp(std::filesystem::path(path).extension().c_str(), ".npy") != 0) {
    return std::nullopt;
  }
  Dims wanted = spec.dims;
  for (size_t i = 0; i < spec.dim_names.size(); ++i) {
    if (const auto size = dim_sizes.find(spec.dim_names[i]); size != dim_sizes.end())
      wanted[i] = size->second;
  }
  GR_ASSIGN(NpyFile array, NpyFile::Open(path));
  const TensorType type = array.type();
  if (type.dims.empty() || type.dims[0] == 0) return std::nullopt;
  Dims dims(type.dims.begin() + 1, type.dims.end());
  std::int64_t rows = 1;
  if (!Fits(dims, wanted)) {
    if (wanted.empty() || wanted[0] <= 0 || type.dims[0] <= wanted[0]) return std::nullopt;
    rows = wanted[0];
    dims.insert(dims.begin(), rows);
    if (!Fits(dims, wanted)) return std::nullopt;
  }
  if (type.dtype != spec.dtype) {
    return InvalidArgument("{} holds {}, and input {} is {}", Quoted(path), NameOf(type.dtype),
                           Quoted(spec.name), NameOf(spec.dtype));
  }
  files_.push_back({spec.name, std::move(array), std::move(dims), rows});
  const File& file = files_.back();
  const File& first = files_.front();
  if (Wide{file.length()} * first.rows != Wide{first.length()} * file.rows) {
    return InvalidArgument(
        "the inputs differ in length: {} is {}, or {} batches, and {} is {}, or {}",
        Quoted(first.input), ToString(first.array.type().dims), first.count(), Quoted(file.input),
        ToString(type.dims), file.count());
  }
  GR_ASSIGN(Tensor batch, file.Read(0));
  return batch;
}

Status Batches::CheckBeside(const std::string& name, const Tensor& fixed) const {
  for (const File& file : files_) {
    if (file.count() > 1 && !file.dims.empty() && !fixed.dims().empty() && file.dims[0] > 1 &&
        fixed.dims()[0] == file.dims[0]) {
      return InvalidArgument("the inputs differ in length: {} has {} batches, and {} has one",
                             Quoted(file.input), file.count(), Quoted(name));
    }
  }
  return {};
}

std::int64_t Batches::rows_left_over() const {
  std::int64_t most = 0;
  for (const File& file : files_) most = std::max(most, file.length() % file.rows);
  return most;
}

Result<Tensor> Batches::File::Read(std::int64_t index) const {
  const auto first = static_cast<std::int64_t>(Wide{index} * rows % length());
  const std::int64_t before_end = std::min(rows, length() - first);
  GR_ASSIGN(const Tensor head, array.ReadRows(first, before_end));
  if (before_end == rows) return head.View(Layout::Dense(dims));
  GR_ASSIGN(const Tensor tail, array.ReadRows(0, rows - before_end));
  GR_ASSIGN(Tensor batch, Tensor::Allocate({head.dtype(), dims}));
  CopyElements(batch.View(batch.layout().Sliced(0, 0, before_end, 1)), head);
  CopyElements(batch.View(batch.layout().Sliced(0, before_end, rows - before_end, 1)), tail);
  return batch;
}

const std::vector<std::int64_t>& Batches::OrderOf(std::int64_t pass) const {
  orders_.erase(orders_.begin(), orders_.lower_bound(pass - 1));
  std::vector<std::int64_t>& order = orders_[pass];
  if (order.empty()) {
    order.resize(files_.front().length());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937_64(pass));
  }
  return order;
}

Result<Tensor> Batches::ReadShuffled(const File& file, std::int64_t index) const {
  GR_ASSIGN(Tensor batch, Tensor::Allocate({file.array.type().dtype, file.dims}));
  for (std::int64_t i = 0; i < file.rows; ++i) {
    const Wide place = Wide{index} * file.rows + i;
    const auto& order = OrderOf(static_cast<std::int64_t>(place / file.length()));
    GR_ASSIGN(const Tensor row,
              file.array.ReadRows(order[static_cast<size_t>(place % file.length())], 1));
    CopyElements(batch.View(batch.layout().Sliced(0, i, 1, 1)), row);
  }
  return batch;
}

Status Batches::Read(std::int64_t index, const std::vector<TensorInfo>& ports,
                     std::vector<Tensor>& inputs) const {
  for (const File& file : files_) {
    const auto port = std::ranges::find(ports, file.input, &TensorInfo::name);
    GR_ASSIGN(inputs[port - ports.begin()],
              shuffles_ ? ReadShuffled(file, index) : file.Read(index));
  }
  return {};
}

BatchFeeder::BatchFeeder(const Batches& batches, std::vector<TensorInfo> ports,
                         std::vector<Tensor> inputs, std::int64_t first, std::int64_t stride,
                         std::int64_t count)
    : thread_([=, this, &batches, ports = std::move(ports), inputs = std::move(inputs)] {
        queue_->Close(CatchExceptions([&]() -> Status {
          for (std::int64_t step = 0; step < count; ++step) {
            std::vector<Tensor> batch = inputs;
            GR_TRY(batches.Read(first + step * stride, ports, batch));
            GR_TRY(queue_->Push(std::move(batch)));
          }
          return {};
        }));
      }) {}

}  // namespace greenroom::runner
