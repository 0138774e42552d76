// Allocation, pinned memory, virtual mappings and copies.
#include <algorithm>

#include "base/text.h"
#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/capture.h"
#include "tests/emulated_cuda/device_access.h"

namespace greenroom::cuda::emulated {
namespace {

using Kind = Mapping::Kind;
using Mappings = std::vector<std::shared_ptr<Mapping>>;

struct PhysicalAllocation : Object {
  std::shared_ptr<Storage> storage;
};

Address Reserve(Machine& machine, std::size_t size, std::size_t alignment) {
  const Address begin = machine.memory.Reserve(size, alignment);
  if (begin == 0) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  return begin;
}

void RefuseIfFull(Machine& machine, int device, std::size_t size) {
  const std::size_t free = machine.options.memory_capacity - machine.devices[device].used_bytes;
  if (machine.failed_allocation.Fires() || size > free) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
}

std::shared_ptr<Storage> NewStorage(Machine& machine, int device, std::size_t size,
                                    std::byte* pinned = nullptr) {
  ++machine.counters.driver_allocations;
  if (pinned == nullptr) {
    machine.devices[device].used_bytes += size;
  } else {
    machine.counters.live_pinned_bytes += static_cast<std::int64_t>(size);
  }
  return std::make_shared<Storage>(
      Storage{.device = device, .size = size, .pinned = pinned, .references = 1});
}

void DropReference(Machine& machine, Storage& storage) {
  if (--storage.references > 0) return;
  if (storage.pinned == nullptr) {
    machine.devices[storage.device].used_bytes -= storage.size;
  } else {
    machine.counters.live_pinned_bytes -= static_cast<std::int64_t>(storage.size);
  }
}

void GetInfo(Call& call, std::size_t* free, std::size_t* total) {
  const DeviceState& device = call.machine.devices[call.Device()];
  Out(total) = call.machine.options.memory_capacity;
  Out(free) = *total - device.used_bytes;
}

void Allocate(Call& call, CUdeviceptr* result, std::size_t size) {
  const int device = call.Device();
  RefuseIfUnsafe(call.machine);
  RequireValue(result != nullptr && size > 0, "the pointer is null or the size is 0");
  RefuseIfFull(call.machine, device, size);
  *result = Reserve(call.machine, size, kPageBytes);
  call.machine.memory.Insert({.kind = Kind::kAllocation,
                              .begin = *result,
                              .storage = NewStorage(call.machine, device, size),
                              .readers = 1U << device,
                              .writers = 1U << device});
}

void AllocatePinned(Call& call, void** result, std::size_t size, unsigned flags) {
  const int device = call.Device();
  RefuseIfUnsafe(call.machine);
  RequireValue(result != nullptr && size > 0, "the pointer is null or the size is 0");
  RequireValue(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "the flags are unknown");
  if (call.machine.failed_host_allocation.Fires()) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  const Address begin = Reserve(call.machine, size, kPageBytes);
  if (!AddressSpace::OpenToHost(begin, size)) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  std::uint32_t users = (flags & CU_MEMHOSTALLOC_PORTABLE) != 0 ? ~0U : 1U << device;
  if ((flags & CU_MEMHOSTALLOC_DEVICEMAP) == 0) users = 0;
  auto* host = std::bit_cast<std::byte*>(begin);
  call.machine.memory.Insert({.kind = Kind::kPinned,
                              .begin = begin,
                              .storage = NewStorage(call.machine, device, size, host),
                              .readers = users,
                              .writers = users});
  *result = host;
}

void Release(Call& call, Address begin, Kind kind) {
  const int device = call.DeviceEvenIfLost();
  RefuseIfUnsafe(call.machine);
  if (begin == 0) return;
  call.SynchronizeDevice(device);
  const std::shared_ptr<Mapping> mapping = call.machine.memory.Find(begin);
  RequireValue(mapping != nullptr && mapping->begin == begin && mapping->kind == kind,
               "no live allocation of this kind begins there");
  call.machine.memory.Erase(*mapping);
  DropReference(call.machine, *mapping->storage);
  ++call.machine.counters.driver_frees;
  if (kind != Kind::kPinned) return;
  // An operation that is executing holds the mapping, and must not take the process down.
  if (mapping.use_count() == 1) AddressSpace::CloseToHost(begin, mapping->storage->size);
}

void Free(Call& call, CUdeviceptr address) { Release(call, address, Kind::kAllocation); }

void FreePinned(Call& call, void* host) {
  Release(call, std::bit_cast<Address>(host), Kind::kPinned);
}

void GetDevicePointer(Call& call, CUdeviceptr* result, void* host, unsigned flags) {
  const int device = call.Device();
  const auto mapping = call.machine.memory.Find(std::bit_cast<Address>(host));
  RequireValue(flags == 0, "the flags must be 0");
  RequireValue(
      mapping != nullptr && mapping->kind == Kind::kPinned && (mapping->readers >> device & 1) != 0,
      "the memory was not pinned with CU_MEMHOSTALLOC_DEVICEMAP for this context");
  Out(result) = std::bit_cast<Address>(host);
}

void RequireVirtualMemory(const Call& call) {
  Require(call.machine.options.virtual_memory, CUDA_ERROR_NOT_SUPPORTED,
          "the device does not support virtual memory management");
}

int DeviceOf(const Call& call, const CUmemLocation& location) {
  RequireValue(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location must be a device");
  Require(location.id >= 0 && location.id < call.machine.options.device_count,
          CUDA_ERROR_INVALID_DEVICE, "there is no such device");
  return location.id;
}

int DeviceOf(const Call& call, const CUmemAllocationProp* properties) {
  RequireVirtualMemory(call);
  RequireValue(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED,
               "the allocation type must be CU_MEM_ALLOCATION_TYPE_PINNED");
  return DeviceOf(call, properties->location);
}

void GetGranularity(Call& call, std::size_t* result, const CUmemAllocationProp* properties,
                    CUmemAllocationGranularity_flags) {
  DeviceOf(call, properties);
  Out(result) = call.machine.options.granularity;
}

void ReserveAddresses(Call& call, CUdeviceptr* result, std::size_t size, std::size_t alignment,
                      CUdeviceptr hint, std::uint64_t flags) {
  call.Device();
  RequireVirtualMemory(call);
  const std::size_t granularity = call.machine.options.granularity;
  RequireValue(result != nullptr && flags == 0, "the pointer is null or the flags are not 0");
  RequireValue(size > 0 && size % granularity == 0 && hint % kPageBytes == 0,
               "the size must be a multiple of the granularity, and the address of a page");
  RequireValue((alignment & (alignment - 1)) == 0, "the alignment must be 0 or a power of two");
  *result = Reserve(call.machine, size, std::max(alignment, granularity));
  call.machine.reservations[*result] = size;
}

void FreeAddresses(Call& call, CUdeviceptr begin, std::size_t size) {
  call.DeviceEvenIfLost();
  const auto found = call.machine.reservations.find(begin);
  RequireValue(found != call.machine.reservations.end() && found->second == size,
               "the range is not exactly one reservation");
  RequireValue(!call.machine.memory.AnyMapped(begin, size), "part of the range is still mapped");
  call.machine.reservations.erase(found);
}

void CreatePhysical(Call& call, CUmemGenericAllocationHandle* result, std::size_t size,
                    const CUmemAllocationProp* properties, std::uint64_t flags) {
  call.Device();
  const int device = DeviceOf(call, properties);
  RefuseIfUnsafe(call.machine);
  RequireValue(result != nullptr && flags == 0, "the pointer is null or the flags are not 0");
  RequireValue(size > 0 && size % call.machine.options.granularity == 0,
               "the size must be a multiple of the granularity");
  RefuseIfFull(call.machine, device, size);
  auto physical = std::make_shared<PhysicalAllocation>();
  physical->storage = NewStorage(call.machine, device, size);
  *result = call.Add<CUmemGenericAllocationHandle>(std::move(physical));
}

void ReleasePhysical(Call& call, CUmemGenericAllocationHandle handle) {
  call.DeviceEvenIfLost();
  DropReference(call.machine,
                *call.Remove<PhysicalAllocation>(handle, CUDA_ERROR_INVALID_VALUE)->storage);
  ++call.machine.counters.driver_frees;
}

void Map(Call& call, CUdeviceptr begin, std::size_t size, std::size_t offset,
         CUmemGenericAllocationHandle handle, std::uint64_t flags) {
  call.Device();
  Machine& machine = call.machine;
  const auto storage = call.Find<PhysicalAllocation>(handle, CUDA_ERROR_INVALID_VALUE)->storage;
  RequireValue(flags == 0, "the flags must be 0");
  RequireValue(begin % machine.options.granularity == 0, "the address is off the granularity");
  Require(offset == 0 && size == storage->size, CUDA_ERROR_NOT_SUPPORTED,
          "an allocation can be mapped only whole");
  const auto holds_range = [&](const auto& reserved) {
    return begin >= reserved.first && begin + size <= reserved.first + reserved.second;
  };
  RequireValue(std::ranges::any_of(machine.reservations, holds_range), "the range is not reserved");
  RequireValue(!machine.memory.AnyMapped(begin, size), "part of the range is mapped already");
  if (machine.failed_map.Fires()) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  ++storage->references;
  machine.memory.Insert({.kind = Kind::kVirtual, .begin = begin, .storage = storage});
  ++machine.counters.mappings;
}

Mappings WholeMappings(const Machine& machine, Address begin, std::size_t size) {
  Mappings mappings = machine.memory.Covering(begin, size);
  RequireValue(!mappings.empty() && mappings.front()->kind == Kind::kVirtual &&
                   mappings.front()->begin == begin && mappings.back()->end() == begin + size,
               "the range must consist of whole mappings");
  return mappings;
}

// Work that has yet to execute meets an illegal address instead.
void Unmap(Call& call, CUdeviceptr begin, std::size_t size) {
  call.DeviceEvenIfLost();
  Machine& machine = call.machine;
  for (const auto& mapping : WholeMappings(machine, begin, size)) {
    if (call.result == CUDA_SUCCESS && !machine.known_to_host.Covers(mapping->uses)) {
      machine.Report(Format("cuMemUnmap: {:#x} was unmapped while in use, for all the host knew",
                            mapping->begin));
    }
    machine.memory.Erase(*mapping);
    DropReference(machine, *mapping->storage);
  }
}

void SetAccess(Call& call, CUdeviceptr begin, std::size_t size, const CUmemAccessDesc* grants,
               std::size_t count) {
  call.Device();
  const Mappings mappings = WholeMappings(call.machine, begin, size);
  RequireValue(grants != nullptr && count > 0, "there are no descriptors");
  if (call.machine.failed_set_access.Fires()) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t bit = 1U << DeviceOf(call, grants[i].location);
    for (const auto& mapping : mappings) {
      mapping->readers &= ~bit;
      mapping->writers &= ~bit;
      if (grants[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) mapping->readers |= bit;
      if (grants[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) mapping->writers |= bit;
    }
  }
}

void RequireDeviceRange(const Machine& machine, Address begin, std::size_t size) {
  const Mappings mappings = machine.memory.Covering(begin, size);
  const auto accessible = [](const auto& mapping) { return mapping->readers != 0; };
  RequireValue(!mappings.empty() && std::ranges::all_of(mappings, accessible),
               "the device range is not all allocated and accessible");
}

bool IsPinned(const Machine& machine, const void* host, std::size_t size) {
  const auto begin = std::bit_cast<Address>(host);
  RequireValue(host != nullptr, "the host pointer is null");
  if (!machine.memory.IsReserved(begin)) return false;
  const auto mapping = machine.memory.Find(begin);
  RequireValue(
      mapping != nullptr && mapping->kind == Kind::kPinned && size <= mapping->end() - begin,
      "the host range is device memory, is freed, or runs past its pinned allocation");
  return true;
}

void SubmitCopy(Call& call, StreamState& stream, const char* name, Address to, Address from,
                std::size_t size) {
  call.Submit(stream, {Work::Kind::kCopy, name, [=] {
                         std::byte buffer[kPageBytes];
                         for (std::size_t done = 0; done < size; done += kPageBytes) {
                           const std::size_t count = std::min(kPageBytes, size - done);
                           ReadDevice(buffer, from + done, count);
                           WriteDevice(to + done, buffer, count);
                         }
                       }});
  ++call.machine.counters.copies;
}

// The worst that the manual allows: the caller waits for the stream.
void CopyPageable(Call& call, StreamState& stream, Work work) {
  RefuseIfCaptured(stream.captured, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "a copy of pageable memory may wait, so it cannot be captured");
  call.Submit(stream, std::move(work));
  ++call.machine.counters.copies;
  ++call.machine.counters.pageable_copies;
  call.Await(stream.clock);
  call.RefuseIfLost(stream.device);
}

void CopyToDevice(Call& call, CUdeviceptr to, const void* from, std::size_t size, CUstream handle) {
  constexpr const char* kName = "a copy to the device";
  StreamState& stream = call.OwnStream(handle);
  if (size == 0) return;
  RequireDeviceRange(call.machine, to, size);
  EmulatorCounters& counters = call.machine.counters;
  counters.bytes_uploaded += static_cast<std::int64_t>(size);
  counters.uploads_overlapping_kernels += call.machine.HasKernelBeside(stream);
  if (IsPinned(call.machine, from, size)) {
    return SubmitCopy(call, stream, kName, to, std::bit_cast<Address>(from), size);
  }
  CopyPageable(call, stream, {Work::Kind::kCopy, kName, [=] { WriteDevice(to, from, size); }});
}

void CopyToHost(Call& call, void* to, CUdeviceptr from, std::size_t size, CUstream handle) {
  constexpr const char* kName = "a copy to the host";
  StreamState& stream = call.OwnStream(handle);
  if (size == 0) return;
  RequireDeviceRange(call.machine, from, size);
  EmulatorCounters& counters = call.machine.counters;
  counters.bytes_downloaded += static_cast<std::int64_t>(size);
  counters.downloads_overlapping_kernels += call.machine.HasKernelBeside(stream);
  if (IsPinned(call.machine, to, size)) {
    return SubmitCopy(call, stream, kName, std::bit_cast<Address>(to), from, size);
  }
  CopyPageable(call, stream, {Work::Kind::kCopy, kName, [=] { ReadDevice(to, from, size); }});
}

void CopyOnDevice(Call& call, CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream handle) {
  StreamState& stream = call.OwnStream(handle);
  if (size == 0) return;
  RequireDeviceRange(call.machine, to, size);
  RequireDeviceRange(call.machine, from, size);
  RequireValue(std::max(to, from) - std::min(to, from) >= size, "the ranges overlap");
  SubmitCopy(call, stream, "a copy on the device", to, from, size);
}

}  // namespace

void BindMemoryCalls(Api& api) {
  GR_BIND(cuMemGetInfo, GetInfo);
  GR_BIND(cuMemAlloc, Allocate);
  GR_BIND(cuMemFree, Free);
  GR_BIND(cuMemHostAlloc, AllocatePinned);
  GR_BIND(cuMemFreeHost, FreePinned);
  GR_BIND(cuMemHostGetDevicePointer, GetDevicePointer);
  GR_BIND(cuMemGetAllocationGranularity, GetGranularity);
  GR_BIND(cuMemAddressReserve, ReserveAddresses);
  GR_BIND(cuMemAddressFree, FreeAddresses);
  GR_BIND(cuMemCreate, CreatePhysical);
  GR_BIND(cuMemRelease, ReleasePhysical);
  GR_BIND(cuMemMap, Map);
  GR_BIND(cuMemUnmap, Unmap);
  GR_BIND(cuMemSetAccess, SetAccess);
  GR_BIND(cuMemcpyHtoDAsync, CopyToDevice);
  GR_BIND(cuMemcpyDtoHAsync, CopyToHost);
  GR_BIND(cuMemcpyDtoDAsync, CopyOnDevice);
}

}  // namespace greenroom::cuda::emulated
