// Device back ends behind the table GrBackend. tools/test_archive loads one from a library.

#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>

#include "device/registry.h"
#include "session/c/greenroom.h"
#include "session/c/plugin_backend.h"
#include "session/engine.h"
#include "tests/support/graphs.h"

namespace greenroom::test {
namespace {

// A device with one kernel, Add, whose addresses the host cannot read. Its streams do their work as
// late as they may, so a missing wait or an early free shows.
struct Lazy {
  struct Queue {
    std::deque<std::function<void()>> work;
    size_t done = 0;
    const char* error = nullptr;
  };
  struct Mark {
    std::shared_ptr<Queue> queue;
    size_t position;
  };

  static constexpr std::uintptr_t kDisguise = std::uintptr_t{1} << 60;
  static void* Flip(const void* address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ kDisguise);
  }
  static std::shared_ptr<Queue>& QueueOf(void* stream) {
    return *static_cast<std::shared_ptr<Queue>*>(stream);
  }
  static void Reach(const Mark& mark) {
    for (Queue& queue = *mark.queue; queue.done < mark.position; ++queue.done) {
      queue.work.front()();
      queue.work.pop_front();
    }
  }
  static const char* Submit(void* stream, std::function<void()> work) {
    const std::scoped_lock lock(mutex);
    stream == nullptr ? work() : QueueOf(stream)->work.push_back(std::move(work));
    return nullptr;
  }

  static inline std::mutex mutex;
  static inline std::atomic<int> objects = 0;  // Devices, segments, kernels, streams and events.
  static inline std::atomic<int> launches = 0;
  static inline std::atomic<bool> failing = false;
};

const char* LaunchAdd(void* /*device*/, const GrLaunch* launch) {
  std::int64_t count = 1;
  for (int axis = 0; axis < launch->outputs->ndim; ++axis) count *= launch->outputs->shape[axis];
  const auto floats = [](const DLTensor& tensor) {
    return static_cast<float*>(Lazy::Flip(tensor.data));
  };
  if (Lazy::failing && launch->stream == nullptr) return "on fire";
  return Lazy::Submit(launch->stream,
                      [count, a = floats(launch->inputs[0]), b = floats(launch->inputs[1]),
                       y = floats(*launch->outputs), stream = launch->stream] {
                        ++Lazy::launches;
                        if (Lazy::failing) Lazy::QueueOf(stream)->error = "on fire";
                        std::transform(a, a + count, b, y, std::plus());
                      });
}

GrBackend SynchronousTable() {
  return {.size = sizeof(GrBackend),
          .name = "lazy",
          .device_count = 1,
          .open = [](std::int32_t, void**) -> const char* { return ++Lazy::objects, nullptr; },
          .close = [](void*) { --Lazy::objects; },
          .allocate =
              [](void*, std::uint64_t bytes) {
                return ++Lazy::objects, Lazy::Flip(std::aligned_alloc(64, bytes));
              },
          .release =
              [](void*, void* memory, std::uint64_t) {
                --Lazy::objects;
                std::free(Lazy::Flip(memory));
              },
          .copy =
              [](void*, void* stream, void* to, const void* from, std::uint64_t bytes,
                 std::int32_t direction) {
                if (direction != GR_DEVICE_TO_HOST) to = Lazy::Flip(to);
                if (direction != GR_HOST_TO_DEVICE) from = Lazy::Flip(from);
                return Lazy::Submit(stream, [=] { std::memcpy(to, from, bytes); });
              },
          .supports = [](void*, const GrKernelRequest* request) -> std::int32_t {
            return request->op == std::string_view("Add") &&
                   request->inputs[0].ndim == request->inputs[1].ndim;
          },
          .build = [](void*, GrKernelRequest*) -> const char* { return ++Lazy::objects, nullptr; },
          .launch = LaunchAdd,
          .free_kernel = [](void*, void*) { --Lazy::objects; }};
}

GrBackend AsynchronousTable() {
  GrBackend table = SynchronousTable();
  table.stream_count = 3;
  table.create_stream = [](void*, void** stream) -> const char* {
    *stream = new std::shared_ptr(std::make_shared<Lazy::Queue>());
    return ++Lazy::objects, nullptr;
  };
  table.free_stream = [](void*, void* stream) { --Lazy::objects, delete &Lazy::QueueOf(stream); };
  table.record_event = [](void*, void* stream, void** event) -> const char* {
    const std::scoped_lock lock(Lazy::mutex);
    const std::shared_ptr<Lazy::Queue>& queue = Lazy::QueueOf(stream);
    *event = new Lazy::Mark{queue, queue->done + queue->work.size()};
    return ++Lazy::objects, nullptr;
  };
  table.wait_event = [](void*, void* stream, void* event) {
    return Lazy::Submit(stream, [event] { Lazy::Reach(*static_cast<Lazy::Mark*>(event)); });
  };
  table.finish_event = [](void*, void* event) {
    const std::scoped_lock lock(Lazy::mutex);
    const auto& mark = *static_cast<Lazy::Mark*>(event);
    Lazy::Reach(mark);
    return std::exchange(mark.queue->error, nullptr);
  };
  table.free_event = [](void*, void* event) {
    --Lazy::objects, delete static_cast<Lazy::Mark*>(event);
  };
  return table;
}

// y = Add(x, x reversed and transposed), which needs a copy between layouts on the device.
Model Twisted() {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {2, 2});
  const auto ints = [&](std::int64_t value) { return g.Constant(Tensor::From({1}, Dims{value})); };
  const auto reversed = g.Op("Slice", {x, ints(-1), ints(-3), ints(0), ints(-1)});
  g.Output("y", g.Op("Add", {x, g.Op("Transpose", {reversed})}));
  return Ok(g.Build());
}

TEST_CASE("a plug-in runs graphs, variables and single ops, fails cleanly, and gets all back") {
  const GrBackend table = GENERATE(true, false) ? AsynchronousTable() : SynchronousTable();
  {
    std::vector<std::string> warnings;
    const Engine engine = Ok(Engine::Create(
        {.threads = 2, .log_sink = [&](LogLevel, auto text) { warnings.emplace_back(text); }}));
    Ok(engine.registry().RegisterBackend("lazy", Ok(c::AdaptPlugin(&table)).backend));
    const CompileOptions there = {.device = "lazy"};

    Lazy::launches = 0;
    Session branches = Ok(engine.Compile(Branches(20), there));
    CHECK(AllAre(Ok(branches.Run({Filled({kBranchElements}, 1)})), 66));
    CHECK(Lazy::launches == 62);
    REQUIRE(warnings.size() == 1);
    CHECK(warnings[0].ends_with("Mul"));

    const Tensor square = Floats({2, 2}, {1, 2, 30, 40});
    CHECK(Ok(Ok(engine.Compile(Twisted(), there)).Run({square}))[0].ToDoubles() ==
          Numbers{31, 3, 70, 42});

    Session counter = Ok(engine.Compile(Accumulator(), there));
    Lazy::failing = true;
    Fails(branches.Run({Filled({kBranchElements}, 1)}), StatusCode::kFailed, {"on fire"});
    Ok(engine.RunOp("Add", {square, square}, {}, {.device = "lazy"}));
    Fails(engine.DrainOps(), StatusCode::kFailed, {"Add", "on fire"});
    Lazy::failing = false;
    CHECK(AllAre(Ok(counter.Run({Filled({1}, 2)}, {.steps = 5})), 10));

    OpTensor y = square;
    for (const char* const op : {"Add", "Mul", "Add"})
      y = Ok(engine.RunOp(op, {y, square}, {}, {.device = "lazy"}))[0];
    Ok(engine.ReleaseDevice("lazy"));
    CHECK(Ok(y.Read()).ToDoubles() == Numbers{3, 10, 1830, 3240});
    CHECK(Ok(counter.ReadVariable("total")).ToDoubles() == Numbers{10});
    Fails(engine.Compile(Twisted(), {.device = "lazy:1"}), StatusCode::kUnavailable, {"lazy:1"});
  }
  CHECK(Lazy::objects == 0);
}

TEST_CASE("a plug-in's table is checked, and an older one lacks only what came later") {
  const auto adapt = [](auto change) {
    GrBackend table = AsynchronousTable();
    change(table);
    return c::AdaptPlugin(&table).status();
  };
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  Fails(adapt([](GrBackend& t) { t.name = "a:b"; }), kInvalid, {"name"});
  Fails(adapt([](GrBackend& t) { t.launch = nullptr; }), kInvalid, {"launch"});
  Fails(adapt([](GrBackend& t) { t.wait_event = nullptr; }), kInvalid, {"or none"});
  Fails(adapt([](GrBackend& t) { t.alignment = 48; }), kInvalid, {"48"});
  Ok(adapt([](GrBackend& t) { t.size = offsetof(GrBackend, create_stream); }));
}

}  // namespace
}  // namespace greenroom::test
