#include "device/cuda/host_copier.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "device/cuda/device_memory.h"

namespace greenroom::cuda {
namespace {

constexpr Bytes kSmallestBuffer = Bytes::KiB(4);
constexpr Bytes kFirstBuffer = Bytes::KiB(64);
// Large enough that a host job's latency is small beside a piece's copy.
constexpr Bytes kLargestBuffer = Bytes::MiB(16);
// A buffer takes no more than this part of what the cap has left, so later streams find room.
constexpr std::uint64_t kSharesOfRoom = 8;

}  // namespace

HostCopier::~HostCopier() {
  if (buffer_.data != nullptr) outgrown_.push_back(buffer_);
  for (const Block& block : outgrown_) std::ignore = pinned_.blocks()->Free(block);
}

Status HostCopier::Upload(std::byte* to, const std::byte* from, Bytes size) {
  if (pinned_.Contains(from, size)) return ToDevice(to, from, size.count());
  GR_TRY(Prepare(size));
  if (may_run_ahead_ && ahead_ + size <= buffer_.size) {
    std::byte* const place = buffer_.data + ahead_.count();
    ahead_ += size.RoundedUpTo(kAlignment);
    std::memcpy(place, from, size.count());
    return ToDevice(to, place, size.count());
  }
  may_run_ahead_ = false;
  for (size_t done = 0; done < size.count(); done += buffer_.size.count()) {
    const size_t piece = std::min(size.count() - done, buffer_.size.count());
    GR_TRY(jobs_.Queue([=, buffer = buffer_.data] { std::memcpy(buffer, from + done, piece); }));
    GR_TRY(ToDevice(to + done, buffer_.data, piece));
  }
  return {};
}

Status HostCopier::Download(std::byte* to, const std::byte* from, Bytes size) {
  const bool direct = pinned_.Contains(to, size);
  if (!direct) GR_TRY(Prepare(size));
  may_run_ahead_ = false;
  if (direct) return FromDevice(to, from, size.count());
  for (size_t done = 0; done < size.count(); done += buffer_.size.count()) {
    const size_t piece = std::min(size.count() - done, buffer_.size.count());
    GR_TRY(FromDevice(buffer_.data, from + done, piece));
    GR_TRY(jobs_.Queue([=, buffer = buffer_.data] { std::memcpy(to + done, buffer, piece); }));
  }
  return {};
}

Status HostCopier::Prepare(Bytes size) {
  const CUresult state = context_.api().cuStreamQuery(stream_);
  if (state != CUDA_ERROR_NOT_READY) {
    GR_TRY(context_.Check(state, "cuStreamQuery"));
    for (const Block& block : outgrown_) std::ignore = pinned_.blocks()->Free(block);
    outgrown_.clear();
    may_run_ahead_ = true;
    ahead_ = {};
  }
  // A size is tried once, so that a steady step allocates nothing even under a tight cap.
  const Bytes wanted = std::clamp(size, kFirstBuffer, kLargestBuffer);
  if (wanted <= largest_) return {};
  GR_TRY(Grow(wanted));
  largest_ = wanted;
  return {};
}

Status HostCopier::Grow(Bytes size) {
  const MemoryStats stats = pinned_.blocks()->stats();
  const Bytes share((stats.limit - stats.in_use).count() / kSharesOfRoom);
  std::optional<Block> block;
  for (size = std::min(size, share); !block && size > std::max(buffer_.size, kSmallestBuffer);
       size = Bytes(size.count() / 2)) {
    block = pinned_.blocks()->AllocateAtOnce(size);
  }
  if (!block && buffer_.data != nullptr) return {};
  if (!block) {
    // Only a pool at its cap comes here, and then releasing its idle segments is better than
    // failing.
    GR_ASSIGN(block, pinned_.Allocate(kSmallestBuffer));
  }
  if (buffer_.data != nullptr) outgrown_.push_back(buffer_);
  buffer_ = *block;
  ahead_ = {};
  return {};
}

Status HostCopier::ToDevice(std::byte* to, const std::byte* pinned, size_t size) {
  return context_.Check(context_.api().cuMemcpyHtoDAsync(DeviceAddress(to), pinned, size, stream_),
                        "cuMemcpyHtoDAsync");
}

Status HostCopier::FromDevice(std::byte* pinned, const std::byte* from, size_t size) {
  return context_.Check(
      context_.api().cuMemcpyDtoHAsync(pinned, DeviceAddress(from), size, stream_),
      "cuMemcpyDtoHAsync");
}

}  // namespace greenroom::cuda
