#include "device/cuda/device_memory.h"

#include <map>

namespace greenroom::cuda {
namespace {

class DeviceMemory : public SegmentSource {
 public:
  explicit DeviceMemory(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  Bytes alignment() const final { return kAlignment; }
  Status health() const final {
    GR_TRY(context_->health());
    return refusal_.code() == StatusCode::kOutOfMemory ? Status() : refusal_;
  }

  std::byte* Acquire(Bytes size) final {
    const Context::Scope scope(*context_);
    refusal_ = scope.status();
    if (!refusal_.ok()) return nullptr;
    const Result<CUdeviceptr> address = Obtain(size.count());
    refusal_ = address.status();
    return address.ok() ? AsPointer(*address) : nullptr;
  }

  void Release(std::byte* segment, Bytes size) final {
    const Context::Scope scope(*context_);
    Return(DeviceAddress(segment), size.count());
  }

 protected:
  Context& context() const { return *context_; }
  const Api& api() const { return context_->api(); }
  // Success stays success on a device that was just lost, so that what was granted is released.
  Status Check(CUresult result, std::string_view call) const {
    return result == CUDA_SUCCESS ? Status() : context_->Check(result, call);
  }

 private:
  virtual Result<CUdeviceptr> Obtain(size_t size) = 0;
  virtual void Return(CUdeviceptr address, size_t size) = 0;

  const std::shared_ptr<Context> context_;
  Status refusal_;  // Of the latest Acquire.
};

class PlainMemory final : public DeviceMemory {
 public:
  using DeviceMemory::DeviceMemory;

  // The driver takes whole pages from the device, so the budget has to count them.
  Bytes granularity() const override { return Bytes::MiB(2); }

 private:
  Result<CUdeviceptr> Obtain(size_t size) override {
    CUdeviceptr address = 0;
    GR_TRY(Check(api().cuMemAlloc(&address, size), "cuMemAlloc"));
    return address;
  }
  void Return(CUdeviceptr address, size_t /*size*/) override { api().cuMemFree(address); }
};

class MappedMemory final : public DeviceMemory {
 public:
  MappedMemory(std::shared_ptr<Context> context, const CUmemAllocationProp& kind, size_t page)
      : DeviceMemory(std::move(context)), kind_(kind), page_(page) {}

  Bytes granularity() const override { return Bytes(page_); }
  bool divisible() const override { return true; }

 private:
  struct Reservation {
    size_t size = 0;
    size_t mapped = 0;
  };

  Result<CUdeviceptr> Obtain(size_t size) override {
    // Otherwise a hopeless request would take every free page from other users before it fails.
    size_t free = 0;
    size_t total = 0;
    GR_TRY(Check(api().cuMemGetInfo(&free, &total), "cuMemGetInfo"));
    if (size > free) return Status(StatusCode::kOutOfMemory, "the device is full");

    CUdeviceptr base = 0;
    GR_TRY(Check(api().cuMemAddressReserve(&base, size, page_, 0, 0), "cuMemAddressReserve"));
    Reservation& reservation = reservations_[base] = {size};
    const Status status = Populate(base, reservation);
    if (status.ok()) return base;
    Return(base, reservation.mapped);
    return status;
  }

  // A mapping can only be unmapped whole, so each page is a mapping.
  Status Populate(CUdeviceptr base, Reservation& reservation) {
    for (; reservation.mapped < reservation.size; reservation.mapped += page_) {
      CUmemGenericAllocationHandle page = 0;
      GR_TRY(Check(api().cuMemCreate(&page, page_, &kind_, 0), "cuMemCreate"));
      const CUresult mapped = api().cuMemMap(base + reservation.mapped, page_, 0, page, 0);
      api().cuMemRelease(page);  // The page now lives as long as its mapping.
      GR_TRY(Check(mapped, "cuMemMap"));
    }
    const CUmemAccessDesc access = {kind_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return Check(api().cuMemSetAccess(base, reservation.size, &access, 1), "cuMemSetAccess");
  }

  void Return(CUdeviceptr address, size_t size) override {
    for (size_t offset = 0; offset < size; offset += page_)
      api().cuMemUnmap(address + offset, page_);
    const auto entry = std::prev(reservations_.upper_bound(address));
    entry->second.mapped -= size;
    if (entry->second.mapped > 0) return;
    api().cuMemAddressFree(entry->first, entry->second.size);
    reservations_.erase(entry);
  }

  const CUmemAllocationProp kind_;
  const size_t page_;
  std::map<CUdeviceptr, Reservation> reservations_;
};

}  // namespace

std::unique_ptr<SegmentSource> MakePlainMemory(std::shared_ptr<Context> context) {
  return std::make_unique<PlainMemory>(std::move(context));
}

Result<std::unique_ptr<SegmentSource>> MakeMappedMemory(std::shared_ptr<Context> context) {
  CUmemAllocationProp kind = {};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  kind.location.id = context->ordinal();
  size_t page = 0;
  GR_TRY(context->Check(context->api().cuMemGetAllocationGranularity(
                            &page, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
                        "cuMemGetAllocationGranularity"));
  return std::make_unique<MappedMemory>(std::move(context), kind, page);
}

}  // namespace greenroom::cuda
