#include "device/file/file_device.h"

#include <filesystem>

#include "base/errors.h"
#include "device/file/swap_files.h"
#include "device/thread_stream.h"
#include "memory/pool/caching_pool.h"

namespace greenroom {
namespace {

class IoStream final : public ThreadStream {
 public:
  explicit IoStream(const SwapFiles& files) : files_(files) {}

  // Between the host and a variable that lives in the files.
  Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) override {
    return direction == CopyDirection::kHostToDevice ? SwapOut(to, from, size)
                                                     : SwapIn(to, from, size);
  }
  Status SwapOut(void* stored, const void* resident, Bytes size) override {
    Post([=, &files = files_] { return files.Write(stored, resident, size); });
    return {};
  }
  Status SwapIn(void* resident, const void* stored, Bytes size) override {
    Post([=, &files = files_] { return files.Read(resident, stored, size); });
    return {};
  }

 private:
  const SwapFiles& files_;
};

class FileDevice final : public Device {
 public:
  explicit FileDevice(std::unique_ptr<SwapFiles> files)
      : files_(*files),
        pool_(std::make_shared<CachingPool>(std::move(files), Bytes::Unlimited())) {}

  DeviceInfo info() const override {
    return {.description = "swap files", .host_accessible = false};
  }
  std::shared_ptr<Allocator> allocator() const override { return pool_; }
  // A disk that is too small says so when a file is made.
  Result<Bytes> AvailableMemory() const override { return Bytes::Unlimited(); }
  Result<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<IoStream>(files_);
  }
  bool Supports(const Graph& /*graph*/, const Node& /*node*/) const override { return false; }
  Result<BuiltKernel> BuildKernel(const KernelRequest& /*request*/) override {
    return Unsupported("swap files run no kernels");
  }

 private:
  const SwapFiles& files_;  // The pool owns them.
  const std::shared_ptr<Allocator> pool_;
};

}  // namespace

Result<std::shared_ptr<Device>> MakeFileDevice(const std::string& folder) {
  if (folder.empty()) return std::make_shared<FileDevice>(std::make_unique<SwapFiles>(folder));
  // The host may change its working directory later.
  auto files = std::make_unique<SwapFiles>(std::filesystem::absolute(folder));
  std::byte* const probe = files->Acquire(files->granularity());
  if (probe == nullptr) return InvalidArgument("{}", files->health().message());
  files->Release(probe, files->granularity());
  return std::make_shared<FileDevice>(std::move(files));
}

}  // namespace greenroom
