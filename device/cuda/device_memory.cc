#include "device/cuda/device_memory.h"

#include <set>

#include "base/function_ref.h"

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

 protected:
  Context& context() const { return *context_; }
  const Api& api() const { return context_->api(); }
  // Success stays success on a device that was just lost, so that what was granted is released.
  Status Check(CUresult result, std::string_view call) const {
    return result == CUDA_SUCCESS ? Status() : context_->Check(result, call);
  }

  // Calls `body` with the context current, and keeps its error for health().
  bool Attempt(FunctionRef<Status()> body) {
    const Context::Scope scope(*context_);
    refusal_ = scope.status().ok() ? body() : scope.status();
    return refusal_.ok();
  }

 private:
  const std::shared_ptr<Context> context_;
  Status refusal_;  // Of the latest attempt.
};

class PlainMemory final : public DeviceMemory {
 public:
  using DeviceMemory::DeviceMemory;

  // The driver takes whole pages from the device, so the budget has to count them.
  Bytes granularity() const override { return Bytes::MiB(2); }

  std::byte* Acquire(Bytes size) override {
    CUdeviceptr address = 0;
    const bool granted =
        Attempt([&] { return Check(api().cuMemAlloc(&address, size.count()), "cuMemAlloc"); });
    return granted ? AsPointer(address) : nullptr;
  }

  void Release(std::byte* segment, Bytes /*size*/) override {
    const Context::Scope scope(context());
    api().cuMemFree(DeviceAddress(segment));
  }
};

class MappedMemory final : public DeviceMemory, public Pager {
 public:
  MappedMemory(std::shared_ptr<Context> context, const CUmemAllocationProp& kind, size_t page,
               Bytes capacity)
      : DeviceMemory(std::move(context)), kind_(kind), page_(page), capacity_(capacity) {}

  Bytes granularity() const override { return Bytes(page_); }
  Pager* pager() override { return this; }
  // Holes take addresses but no memory, so a full device needs more addresses than it has bytes.
  Bytes range_size() const override { return (capacity_ + capacity_).RoundedUpTo(granularity()); }

  std::byte* Acquire(Bytes size) override {
    std::byte* const segment = Reserve(size);
    if (segment == nullptr || Map(segment, size)) return segment;
    Release(segment, size);
    return nullptr;
  }

  void Release(std::byte* segment, Bytes size) override {
    Unmap(segment, size);
    const Context::Scope scope(context());
    api().cuMemAddressFree(DeviceAddress(segment), size.count());
  }

  std::byte* Reserve(Bytes size) override {
    CUdeviceptr base = 0;
    const bool granted = Attempt([&] {
      if (size > range_size()) return Full();
      return Check(api().cuMemAddressReserve(&base, size.count(), page_, 0, 0),
                   "cuMemAddressReserve");
    });
    return granted ? AsPointer(base) : nullptr;
  }

  bool Map(std::byte* pages, Bytes size) override {
    if (Attempt([&] { return Populate(DeviceAddress(pages), size.count()); })) return true;
    Unmap(pages, size);
    return false;
  }

  void Unmap(std::byte* pages, Bytes size) override {
    const Context::Scope scope(context());
    const CUdeviceptr end = DeviceAddress(pages) + size.count();
    auto page = mapped_.lower_bound(DeviceAddress(pages));
    for (; page != mapped_.end() && *page < end; page = mapped_.erase(page)) {
      api().cuMemUnmap(*page, page_);
    }
  }

 private:
  static Status Full() { return {StatusCode::kOutOfMemory, "the device is full"}; }

  // A mapping can only be unmapped whole, so each page is a mapping.
  Status Populate(CUdeviceptr base, size_t size) {
    // Otherwise a hopeless request would take every free page from other users before it fails.
    size_t free = 0;
    size_t total = 0;
    GR_TRY(Check(api().cuMemGetInfo(&free, &total), "cuMemGetInfo"));
    if (size > free) return Full();

    for (CUdeviceptr address = base; address < base + size; address += page_) {
      CUmemGenericAllocationHandle page = 0;
      GR_TRY(Check(api().cuMemCreate(&page, page_, &kind_, 0), "cuMemCreate"));
      const CUresult mapped = api().cuMemMap(address, page_, 0, page, 0);
      api().cuMemRelease(page);  // The page now lives as long as its mapping.
      GR_TRY(Check(mapped, "cuMemMap"));
      mapped_.insert(address);
    }
    const CUmemAccessDesc access = {kind_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return Check(api().cuMemSetAccess(base, size, &access, 1), "cuMemSetAccess");
  }

  const CUmemAllocationProp kind_;
  const size_t page_;
  const Bytes capacity_;
  std::set<CUdeviceptr> mapped_;
};

}  // namespace

std::unique_ptr<SegmentSource> MakePlainMemory(std::shared_ptr<Context> context) {
  return std::make_unique<PlainMemory>(std::move(context));
}

Result<std::unique_ptr<SegmentSource>> MakeMappedMemory(std::shared_ptr<Context> context,
                                                        Bytes capacity) {
  CUmemAllocationProp kind = {};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  kind.location.id = context->ordinal();
  size_t page = 0;
  GR_TRY(context->Check(context->api().cuMemGetAllocationGranularity(
                            &page, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
                        "cuMemGetAllocationGranularity"));
  return std::make_unique<MappedMemory>(std::move(context), kind, page, capacity);
}

}  // namespace greenroom::cuda
