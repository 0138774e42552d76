// The part of c_api_test in which the engine calls the host: its transport, ops and allocator.

#include <algorithm>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "session/c/greenroom.h"
#include "tests/c_api_rigging.h"

namespace greenroom::test {
namespace {

using enum StatusCode;

// Rank 0 of two, whose peer gives ten times as much to a sum, and the same to all else.
struct Twin {
  static const char* Start(void* user, const GrCollective* collective) {
    Twin& twin = *static_cast<Twin*>(user);
    twin.polls = 0;
    for (size_t i = 0; collective->kind == GR_ALL_GATHER && i < 2 * collective->count; ++i) {
      static_cast<char*>(collective->output)[i] =
          static_cast<const char*>(collective->input)[i % collective->count];
    }
    if (collective->kind != GR_ALL_REDUCE) return nullptr;
    if (collective->operation != GR_SUM || collective->dtype.code != kDLFloat) return "no sum";
    for (size_t i = 0; i < collective->count; ++i) static_cast<float*>(collective->output)[i] *= 11;
    return twin.error;
  }

  GrTransport Transport() {
    return {.size = sizeof(GrTransport),
            .ranks = 2,
            .user = this,
            .start = Start,
            .wait = [](void* user, std::uint64_t, std::int32_t* done) -> const char* {
              *done = ++static_cast<Twin*>(user)->polls == 3 ? 1 : 0;
              return nullptr;
            },
            .abort = [](void*) { return 1; },
            .release = [](void* user) { static_cast<Twin*>(user)->released = true; }};
  }

  int polls = 0;
  const char* error = nullptr;
  std::atomic<bool> released = false;
};

TEST_CASE("a C host trains data-parallel on its own transport") {
  Twin twin;
  GrTransport transport = twin.Transport();
  {
    Rigging rig;
    Owned<GrCommunicator, GrCommunicatorFree> ranks;
    Must(GrCommunicatorCreate(&transport, &ranks.handle));
    std::int32_t count = 0;
    Must(GrCommunicatorGetRank(ranks, nullptr, &count));
    CHECK(count == 2);
    const GrCompileOptions options = {
        .size = sizeof options, .communicator = ranks, .data_parallel = 1};
    Must(rig.Compile(rig.Accumulate(), &options));
    Must(GrSessionBroadcastVariables(rig.session, ranks));
    GrCommunicatorFree(std::exchange(ranks.handle, nullptr));
    CHECK(rig.Run() == Numbers{11, 22});

    twin.error = "the cable is out";
    DLManagedTensorVersioned* output = nullptr;
    Fails(From(GrSessionRun(rig.session, &rig.input, 1, nullptr, &output, 1)), kFailed,
          {"AllReduce", "total", "the cable is out", "updated no variable"});
    CHECK(!twin.released);
  }
  CHECK(twin.released);
  transport.rank = 2;
  GrCommunicator* refused = nullptr;
  Refused(GrCommunicatorCreate(&transport, &refused), "no rank 2 of 2");
}

TEST_CASE("a C host is told which collective library is missing") {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("GREENROOM_MPI_LIBRARY", "/absent/mpi.so", 1);
  setenv("GREENROOM_NCCL_LIBRARY", "/absent/nccl.so", 1);
  // NOLINTEND(concurrency-mt-unsafe)
  Twin twin;
  const GrTransport transport = twin.Transport();
  Owned<GrCommunicator, GrCommunicatorFree> host;
  Must(GrCommunicatorCreate(&transport, &host.handle));
  GrCommunicator* made = host;
  Refused(GrCommunicatorConnectMpi(nullptr, 0, &made), "/absent/mpi.so", StatusCode::kUnavailable);
  CHECK(std::exchange(made, host) == nullptr);
  Refused(GrCommunicatorConnectNccl(host, &made), "/absent/nccl.so", StatusCode::kUnavailable);
  CHECK(made == nullptr);
  Refused(GrCommunicatorConnectNccl(nullptr, &made), "host");
}

TEST_CASE("a C custom op's refusal, bad shape and failure name the node, and free its kernel") {
  enum class Fault : std::uint8_t { kNone, kRefuses, kGivesNoType, kFails, kThrows };
  struct Host {
    Fault fault;
    int kernels = 0;
  } host{
      GENERATE(Fault::kNone, Fault::kRefuses, Fault::kGivesNoType, Fault::kFails, Fault::kThrows)};
  const GrCustomOp custom = {
      .size = sizeof custom,
      .name = "Swap",
      .user = &host,
      .build = [](void* user, GrKernelRequest* request) -> const char* {
        Host& self = *static_cast<Host*>(user);
        if (self.fault == Fault::kRefuses) return "not today";
        ++self.kernels;
        if (self.fault == Fault::kGivesNoType) return nullptr;
        request->outputs[0].dtype = request->inputs[0].dtype;
        request->outputs[0].ndim = 1;
        request->outputs[0].shape[0] = 2;
        return nullptr;
      },
      .launch = [](void* user, const GrLaunch* launch) -> const char* {
        if (static_cast<Host*>(user)->fault == Fault::kThrows)
          throw std::runtime_error("an exception");
        const auto* const x = static_cast<const float*>(launch->inputs[0].data);
        std::reverse_copy(x, x + 2, static_cast<float*>(launch->outputs[0].data));
        return static_cast<Host*>(user)->fault == Fault::kFails ? "on fire" : nullptr;
      },
      .free_kernel = [](void* user, void*) { --static_cast<Host*>(user)->kernels; }};
  {
    Rigging rig;
    const GrOp op = {.size = sizeof op, .custom = &custom};
    GrValue y = 0;
    const Status added = From(GrBuilderOp(rig.builder, &op, &rig.x, 1, &y, 1));
    if (added.ok()) Must(rig.Compile(y));
    DLManagedTensorVersioned* output = nullptr;
    const auto run = [&] {
      return From(GrSessionRun(rig.session, &rig.input, 1, nullptr, &output, 1));
    };
    if (host.fault == Fault::kNone) CHECK(rig.Run() == Numbers{2, 1});
    if (host.fault == Fault::kRefuses) Fails(added, kInvalidArgument, {"Swap", "not today"});
    if (host.fault == Fault::kGivesNoType) Fails(added, kUnsupported, {"Swap", "output 0"});
    if (host.fault == Fault::kFails) Fails(run(), kFailed, {"Swap", "on fire"});
    if (host.fault == Fault::kThrows) Fails(run(), kFailed, {"Swap", "exception"});
  }
  CHECK(host.kernels == 0);
}

TEST_CASE("the budget bounds a host's allocator, and one that is empty or misaligned is an error") {
  struct Heap {
    std::uint64_t offset = 0;
    bool empty = false;
    std::uint64_t held = 0;
  } heap;
  const GrAllocator allocator = {
      .size = sizeof allocator,
      .user = &heap,
      .allocate = [](void* user, std::uint64_t bytes, std::uint64_t alignment) -> void* {
        Heap& self = *static_cast<Heap*>(user);
        if (self.empty) return nullptr;
        self.held += bytes;
        return static_cast<char*>(std::aligned_alloc(alignment, bytes + alignment)) + self.offset;
      },
      .release =
          [](void* user, void* memory, std::uint64_t bytes) {
            static_cast<Heap*>(user)->held -= bytes;
            std::free(static_cast<char*>(memory) - static_cast<Heap*>(user)->offset);
          }};
  GrEngineOptions options = {
      .size = sizeof options, .memory_budget = 1024, .allocators = &allocator};
  {
    Rigging rig(&options);
    Must(rig.Compile(rig.Accumulate()));
    std::vector<DLManagedTensorVersioned*> held;
    Status status;
    while (status.ok() && held.size() < 100)
      status = From(GrSessionRun(rig.session, &rig.input, 1, nullptr, &held.emplace_back(), 1));
    Fails(status, kOutOfMemory, {"1 KiB budget"});
    CHECK(heap.held <= 1024);
    held.pop_back();
    for (DLManagedTensorVersioned* const output : held) Take(output);

    std::uint64_t released = 0;
    Must(GrEngineTrim(rig.engine, &released));
    CHECK(released > 512);
    DLManagedTensorVersioned* output = nullptr;
    heap.offset = 8;
    Refused(GrSessionRun(rig.session, &rig.input, 1, nullptr, &output, 1), "not aligned", kFailed);
    heap = {.empty = true, .held = heap.held};
    Refused(GrSessionRun(rig.session, &rig.input, 1, nullptr, &output, 1), "needs", kOutOfMemory);
  }
  CHECK(heap.held == 0);

  Owned<GrEngine, GrEngineFree> engine;
  GrAllocator other = allocator;
  other.next = &allocator;
  options.allocators = &other;
  Refused(GrEngineCreate(&options, &engine.handle), "two allocators");
  other.device = "abacus";
  Refused(GrEngineCreate(&options, &engine.handle), "abacus");
  const char* const plugins[] = {"/no/such/plugin.so", "libm.so.6"};
  options = {.size = sizeof options, .plugins = plugins, .plugin_count = 1};
  Refused(GrEngineCreate(&options, &engine.handle), "/no/such/plugin.so");
  options.plugins = plugins + 1;
  Refused(GrEngineCreate(&options, &engine.handle), "GreenroomBackend");
}

}  // namespace
}  // namespace greenroom::test
