#include "session/c/boundary.h"
#include "session/c/custom_ops.h"

namespace greenroom::c {
namespace {

Result<HostAllocator> Convert(const GrAllocator& allocator) {
  if (allocator.allocate == nullptr || allocator.release == nullptr)
    return InvalidArgument("an allocator needs both allocate and release");
  return HostAllocator{allocator.device == nullptr ? "cpu" : allocator.device,
                       [allocator](Bytes size, Bytes alignment) {
                         return allocator.allocate(allocator.user, size.count(), alignment.count());
                       },
                       [allocator](void* memory, Bytes size) {
                         allocator.release(allocator.user, memory, size.count());
                       }};
}

Result<EngineOptions> Convert(const GrEngineOptions& given) {
  constexpr LogLevel kLevels[] = {LogLevel::kWarning, LogLevel::kDebug, LogLevel::kOff};
  if (given.log_level < 0 || given.log_level >= std::ssize(kLevels))
    return InvalidArgument("{} is not a log level", given.log_level);
  EngineOptions options{.threads = given.threads,
                        .log_level = kLevels[given.log_level],
                        .allow_tf32 = given.allow_tf32 != 0};
  if (given.memory_budget != 0) options.memory_budget = Bytes(given.memory_budget);
  if (given.op_cache_size != 0) options.op_cache_size = given.op_cache_size;
  if (given.op_queue_depth != 0) options.op_queue_depth = given.op_queue_depth;
  if (given.swap_directory != nullptr) options.swap_directory = given.swap_directory;
  if (given.log != nullptr) {
    options.log_sink = [log = given.log, user = given.log_user](LogLevel level,
                                                                std::string_view message) {
      log(user, level == LogLevel::kDebug ? GR_LOG_DEBUG : GR_LOG_WARNING,
          std::string(message).c_str());
    };
  }
  GR_ASSIGN(const std::vector<GrAllocator> allocators, ReadList(given.allocators, "GrAllocator"));
  for (const GrAllocator& allocator : allocators) {
    GR_ASSIGN(options.allocators.emplace_back(), Convert(allocator));
  }
  GR_ASSIGN(options.plugins, Strings(given.plugins, given.plugin_count, "plugins"));
  GR_ASSIGN(options.custom_ops, ReadCustomOps(given.custom_ops));
  return options;
}

}  // namespace

extern "C" {

GrStatus* GrEngineCreate(const GrEngineOptions* options, GrEngine** engine) {
  return Call([&]() -> Status {
    GR_CLEAR(engine);
    GR_ASSIGN(const GrEngineOptions given, ReadStruct(options, "GrEngineOptions"));
    GR_ASSIGN(const EngineOptions converted, Convert(given));
    GR_ASSIGN(Engine created, Engine::Create(converted));
    *engine = new GrEngine{std::move(created)};
    return {};
  });
}

void GrEngineFree(GrEngine* engine) { delete engine; }

GrStatus* GrEngineGetMemory(const GrEngine* engine, const char* device, GrEngineMemory* memory) {
  return Call([&]() -> Status {
    GR_NOT_NULL(engine);
    GR_NOT_NULL(memory);
    GR_ASSIGN(const EngineMemory held, engine->engine.memory(device == nullptr ? "cpu" : device));
    return WriteStruct(
        {0, held.bytes_in_use.count(), held.bytes_cached.count(), held.peak_bytes_in_use.count()},
        memory, "GrEngineMemory");
  });
}

GrStatus* GrEngineTrim(GrEngine* engine, uint64_t* released) {
  return Call([&]() -> Status {
    GR_NOT_NULL(engine);
    GR_TRY(engine->witness.Check());
    const Bytes bytes = engine->engine.Trim();
    if (released != nullptr) *released = bytes.count();
    return {};
  });
}

GrStatus* GrEngineReleaseDevice(GrEngine* engine, const char* device) {
  return Call([&]() -> Status {
    GR_NOT_NULL(engine);
    return device == nullptr ? engine->engine.ReleaseAllDevices()
                             : engine->engine.ReleaseDevice(device);
  });
}

}  // extern "C"
}  // namespace greenroom::c
