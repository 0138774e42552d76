#include "session/c/plugin_backend.h"

#include <dlfcn.h>

#include <bit>
#include <cctype>

#include "memory/pool/caching_pool.h"
#include "memory/pool/lent_source.h"
#include "session/c/arguments.h"
#include "session/c/plugin_kernels.h"
#include "session/c/plugin_stream.h"

namespace greenroom::c {
namespace {

constexpr std::uint32_t kMostDevices = 1024;
constexpr std::uint64_t kMostStreams = 64;

Result<std::unique_ptr<SegmentSource>> MemorySource(
    const std::shared_ptr<const PluginDevice>& device, const DeviceEnvironment& environment) {
  const GrBackend& table = *device->table;
  std::unique_ptr<SegmentSource> hosts =
      environment.memory_source ? environment.memory_source({table.name, device->id}) : nullptr;
  if (hosts != nullptr && hosts->alignment() < Bytes(table.alignment)) {
    return Unsupported("{} needs memory that is aligned to {} bytes, more than an allocator gives",
                       table.name, table.alignment);
  }
  if (hosts != nullptr) return hosts;
  return std::make_unique<LentSource>(
      [device](Bytes size, Bytes /*alignment*/) {
        return device->table->allocate(device->handle, size.count());
      },
      [device](void* memory, Bytes size) {
        device->table->release(device->handle, memory, size.count());
      },
      Bytes(table.alignment));
}

class AdaptedDevice final : public Device {
 public:
  AdaptedDevice(std::shared_ptr<const PluginDevice> device, std::shared_ptr<Allocator> pool)
      : device_(std::move(device)), pool_(std::move(pool)) {}

  DeviceInfo info() const override {
    return {.description = "a plug-in",
            .host_accessible = false,
            .alignment = Bytes(device_->table->alignment),
            .compute_streams = static_cast<int>(device_->table->stream_count)};
  }
  std::shared_ptr<Allocator> allocator() const override { return pool_; }
  Result<Bytes> AvailableMemory() const override { return Bytes::Unlimited(); }
  Result<std::unique_ptr<Stream>> CreateStream() override { return MakePluginStream(device_); }

  bool Supports(const Graph& graph, const Node& node) const override {
    return PluginSupports(*device_, graph, node);
  }
  Result<BuiltKernel> BuildKernel(const KernelRequest& request) override {
    return BuildPluginKernel(device_, request);
  }

 private:
  const std::shared_ptr<const PluginDevice> device_;
  const std::shared_ptr<Allocator> pool_;
};

Status Check(const GrBackend& table) {
  const std::string_view name = table.name == nullptr ? "" : table.name;
  const auto plain = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  if (name.empty() || !std::ranges::all_of(name, plain))
    return InvalidArgument("its name {} must be of letters, digits and underscores", Quoted(name));
  if (!table.allocate || !table.release || !table.copy || !table.supports || !table.build ||
      !table.launch) {
    return InvalidArgument("it needs allocate, release, copy, supports, build and launch");
  }
  const bool streams[] = {table.create_stream != nullptr, table.free_stream != nullptr,
                          table.record_event != nullptr,  table.wait_event != nullptr,
                          table.finish_event != nullptr,  table.free_event != nullptr};
  if (std::ranges::count(streams, streams[0]) != std::ssize(streams))
    return InvalidArgument("it needs all the functions for streams and events, or none");
  if (!std::has_single_bit(table.alignment) || table.alignment < 8)
    return InvalidArgument("its alignment {} is not a power of two from 8 up", table.alignment);
  if (table.device_count > kMostDevices)
    return InvalidArgument("it has {} devices, more than {}", table.device_count, kMostDevices);
  return {};
}

Result<std::unique_ptr<Device>> Open(const std::shared_ptr<const GrBackend>& table, int id,
                                     const DeviceEnvironment& environment) {
  if (id >= static_cast<int>(table->device_count)) {
    return Unavailable("there is no {}:{}; the plug-in has {} devices", table->name, id,
                       table->device_count);
  }
  const auto device = std::make_shared<PluginDevice>(table, id);
  if (const char* const refusal = table->open ? table->open(id, &device->handle) : nullptr)
    return Unavailable("{}:{} could not be opened: {}", table->name, id, Printable(refusal));
  device->open = true;
  GR_ASSIGN(std::unique_ptr<SegmentSource> source, MemorySource(device, environment));
  return std::make_unique<AdaptedDevice>(
      device, std::make_shared<CachingPool>(std::move(source), environment.memory_budget));
}

Result<Plugin> Load(const std::string& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message for each thread.
  if (library == nullptr) return InvalidArgument("{}", Printable(dlerror()));
  const auto entry =
      reinterpret_cast<decltype(&GreenroomBackend)>(dlsym(library, "GreenroomBackend"));
  dlclose(library);
  if (entry == nullptr) return InvalidArgument("it does not define GreenroomBackend");
  const GrBackend* const table = entry(GR_ABI_VERSION);
  if (table == nullptr) return Unsupported("it is not for version {} of the ABI", GR_ABI_VERSION);
  return AdaptPlugin(table);
}

}  // namespace

Result<Plugin> AdaptPlugin(const GrBackend* table) {
  GR_ASSIGN(GrBackend known, ReadStruct(table, "GrBackend"));
  if (known.alignment == 0) known.alignment = 64;
  known.stream_count = std::clamp<std::uint64_t>(known.stream_count, 1, kMostStreams);
  GR_TRY(Check(known));
  const auto kept = std::make_shared<const GrBackend>(known);
  return Plugin{known.name,
                {[kept] { return static_cast<int>(kept->device_count); },
                 [kept](int id, const DeviceEnvironment& environment) {
                   return Open(kept, id, environment);
                 }}};
}

Result<Plugin> LoadPlugin(const std::string& path) {
  Result<Plugin> plugin = Load(path);
  return plugin.ok() ? std::move(plugin) : plugin.status().In("the plug-in " + Quoted(path));
}

}  // namespace greenroom::c
