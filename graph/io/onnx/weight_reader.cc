#include "graph/io/onnx/weight_reader.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/scratch/scratch_file.h"
#include "base/worker_pool.h"
#include "graph/io/onnx/streamed_weights.h"

namespace greenroom {
namespace {

// A model may have a file for each weight.
constexpr size_t kMostOpenFiles = 16;
// More would only wait for the memory bus.
constexpr int kMostReaders = 16;
// What one thread reads at a time. It is a multiple of a huge page, so that no two clear the same.
constexpr size_t kTurn = 2 * kHugePage.count();

// Copies a tensor piece by piece into a swap file in `folder`, and maps that, which nobody else can
// shorten.
Result<Tensor> ReadToSwapFile(const InputFile& source, std::uint64_t offset, const TensorType& type,
                              const std::string& folder, ScratchFile::Access access) {
  const std::uint64_t size = type.bytes().count();
  GR_ASSIGN(const ScratchFile file, ScratchFile::Create(folder, type.bytes(), access));
  std::vector<std::byte> piece;
  for (std::uint64_t done = 0; done < size; done += piece.size()) {
    piece.resize(std::min(size - done, Bytes::MiB(1).count()));
    GR_TRY(source.Read(offset + done, piece));
    GR_TRY(file.Write(done, piece));
  }
  return Tensor(type.dtype, Layout::Dense(type.dims), file.mapping());
}

std::uintptr_t AddressOf(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

}  // namespace

Result<const InputFile*> WeightReader::Open(const std::string& location,
                                            FunctionRef<Result<std::string>()> find_path) {
  if (location == kOwnFile) {
    if (own_ == nullptr) return InvalidArgument("its external data has no valid location");
    return own_;
  }
  if (const auto known = files_.find(location); known != files_.end()) return &known->second;
  if (files_.size() == kMostOpenFiles) {
    GR_TRY(Finish());
    files_.clear();
  }
  GR_ASSIGN(const std::string path, find_path());
  GR_ASSIGN(InputFile file, InputFile::Open(path));
  return &files_.emplace(location, std::move(file)).first->second;
}

Result<Tensor> WeightReader::Read(const std::string& name, const InputFile& source,
                                  std::uint64_t offset, const TensorType& type, bool temporary) {
  const Bytes size = type.bytes();
  const bool large = size >= kSmallestStreamedWeight;
  if (large && options_.map_weights && offset % SizeOf(type.dtype) == 0) {
    if (std::shared_ptr<void> mapping = MapWeight(source, offset, size))
      return Tensor(type.dtype, Layout::Dense(type.dims), std::move(mapping));
  }
  if (large && !temporary && !swap_directory_.empty())
    return ReadToSwapFile(source, offset, type, swap_directory_, ScratchFile::Access::kBulk);
  if (size >= kLeastWorthAFile && !temporary && lookup_tables_.contains(name)) {
    const Result<std::string> folder = FolderWithRoom("", size);
    const Result<Tensor> table =
        folder.ok() ? ReadToSwapFile(source, offset, type, *folder, ScratchFile::Access::kScattered)
                    : folder.status();
    if (table.ok())
      return Tensor(type.dtype, table->layout(), AsMappedWeight(table->storage(), size));
  }

  Tensor tensor(type.dtype, Layout::Dense(type.dims),
                large ? pages_.Allocate(size, Bytes(source.size())) : nullptr);
  if (tensor.storage() == nullptr) {
    GR_ASSIGN(tensor, Tensor::Allocate(type));
    GR_TRY(source.Read(offset, {tensor.data<std::byte>(), size.count()}));
    return tensor;
  }
  for (size_t done = 0; done < size.count(); done += pieces_.back().target.size()) {
    std::byte* const start = tensor.data<std::byte>() + done;
    const size_t length = std::min(size.count() - done, kTurn - AddressOf(start) % kTurn);
    pieces_.push_back({&source, offset + done, {start, length}, tensor.storage()});
  }
  return tensor;
}

Status WeightReader::Finish() {
  pages_.ReleaseSpare();
  const std::vector<Piece> pieces = std::exchange(pieces_, {});
  const auto turn_of = [&](size_t i) { return AddressOf(pieces[i].target.data()) / kTurn; };
  std::vector<size_t> starts;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i == 0 || turn_of(i) != turn_of(i - 1)) starts.push_back(i);
  }
  const auto turns = static_cast<int>(starts.size());
  starts.push_back(pieces.size());

  std::vector<Status> outcomes(turns);
  const auto read = [&](int turn) {
    outcomes[turn] = CatchExceptions([&]() -> Status {
      for (size_t i = starts[turn]; i < starts[turn + 1]; ++i)
        GR_TRY(pieces[i].source->Read(pieces[i].offset, pieces[i].target));
      return {};
    });
  };
  if (const int threads = std::min({turns / 2, options_.threads, kMostReaders}); threads > 1) {
    WorkerPool(threads).ParallelFor(turns, read);
  } else {
    for (int turn = 0; turn < turns; ++turn) read(turn);
  }
  for (const Status& outcome : outcomes) GR_TRY(outcome);
  return {};
}

}  // namespace greenroom
