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

Status CheckElementType(const std::string& path, DType stored, const std::string& input,
                        DType wanted) {
  if (DifferOnlyInWidth(stored, wanted)) return {};
  return InvalidArgument("{} holds {}, and input {} is {}", Quoted(path), NameOf(stored),
                         Quoted(input), NameOf(wanted));
}

Result<Tensor> AsInput(const Tensor& data, const std::string& input, DType dtype) {
  if (!DifferOnlyInWidth(data.dtype(), dtype)) return data;
  Result<Tensor> converted = ConvertWidth(data, dtype);
  GR_TRY(converted.status().In("input " + Quoted(input)));
  return converted;
}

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
  GR_TRY(Take({spec.name, std::move(array), {spec.dtype, std::move(dims)}, rows}, path));
  GR_ASSIGN(Tensor batch, Read(files_.back(), 0));
  return batch;
}

Status Batches::AddRows(const std::string& name, const std::string& path, DType dtype,
                        std::int64_t rows, bool is_batched) {
  GR_ASSIGN(NpyFile array, NpyFile::Open(path));
  Dims dims = array.type().dims;
  if (dims.empty() || dims[0] == 0) return InvalidArgument("{} has no rows", Quoted(path));
  if (is_batched) dims.erase(dims.begin());
  dims[0] = rows;
  return Take({name, std::move(array), {dtype, std::move(dims)}, is_batched ? 1 : rows}, path);
}

Status Batches::Take(File file, const std::string& path) {
  const TensorType& type = file.array.type();
  GR_TRY(CheckElementType(path, type.dtype, file.input, file.batch.dtype));
  const File& first = files_.empty() ? file : files_.front();
  if (Wide{file.length()} * first.rows != Wide{first.length()} * file.rows) {
    return InvalidArgument(
        "the inputs differ in length: {} is {}, or {} batches, and {} is {}, or {}",
        Quoted(first.input), ToString(first.array.type().dims), first.count(), Quoted(file.input),
        ToString(type.dims), file.count());
  }
  files_.push_back(std::move(file));
  return {};
}

Status Batches::CheckBeside(const std::string& name, const Tensor& fixed) const {
  for (const File& file : files_) {
    const Dims& dims = file.batch.dims;
    if (file.count() > 1 && !dims.empty() && !fixed.dims().empty() && dims[0] > 1 &&
        fixed.dims()[0] == dims[0]) {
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

Result<Tensor> Batches::Read(const File& file, std::int64_t index) const {
  TensorType stored = file.array.type();
  stored.dims[0] = file.rows;
  Tensor batch;
  for (std::int64_t done = 0; done < file.rows;) {
    const Wide place = Wide{index} * file.rows + done;
    auto first = static_cast<std::int64_t>(place % file.length());
    const std::int64_t count = shuffles_ ? 1 : std::min(file.rows - done, file.length() - first);
    if (shuffles_) first = OrderOf(static_cast<std::int64_t>(place / file.length()))[first];
    GR_ASSIGN(const Tensor rows, file.array.ReadRows(first, count));
    if (done == 0) {
      GR_ASSIGN(batch, count == file.rows ? rows : Tensor::Allocate(stored));
    }
    if (count < file.rows) CopyElements(batch.View(batch.layout().Sliced(0, done, count, 1)), rows);
    done += count;
  }
  return AsInput(batch.View(Layout::Dense(file.batch.dims)), file.input, file.batch.dtype);
}

Status Batches::Read(std::int64_t index, const std::vector<TensorInfo>& ports,
                     std::vector<Tensor>& inputs) const {
  for (const File& file : files_) {
    const auto port = std::ranges::find(ports, file.input, &TensorInfo::name);
    GR_ASSIGN(inputs[port - ports.begin()], Read(file, index));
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
