#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstring>
#include <random>

#include "base/file.h"
#include "graph/io/npy.h"
#include "session/embedding/embedding_cache.h"
#include "session/files.h"
#include "tests/support/deep_trainer.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kRows = 20'000;
constexpr std::int64_t kSlots = 500;
constexpr std::int64_t kWidth = 16;
constexpr std::int64_t kBatch = 64;
// The table alone is ten times this.
constexpr Bytes kBudget(kRows * kWidth * sizeof(float) / 10);

// Adagrad pulls the rows of a batch towards 1. Rows that repeat get the same new value.
Model Trainer(const Tensor& table) {
  GraphBuilder g;
  const auto scalar = [&](double value) { return g.Constant(Tensor::Scalar(value)); };
  const auto ids = g.Input("ids", DType::kInt64, {kBatch});
  const auto places = g.Op("Unsqueeze", {ids, g.Constant(Tensor::From<std::int64_t>({1}, {1}))});
  const auto weights = g.Variable("table", table);
  const auto squares = g.Variable("squares", Filled(table.dims(), 0));
  const auto rows = g.Op("Gather", {weights, ids});
  const auto gradient = g.Op("Sub", {rows, scalar(1)});
  const auto sum = g.Op("Add", {g.Op("Gather", {squares, ids}), g.Op("Mul", {gradient, gradient})});
  const auto change = g.Op("Div", {gradient, g.Op("Sqrt", {g.Op("Add", {sum, scalar(20)})})});
  g.Output("loss", g.Op("ReduceL1", {gradient}));
  g.Assign(squares, g.Op("ScatterND", {squares, places, sum}));
  g.Assign(weights, g.Op("ScatterND", {weights, places, g.Op("Sub", {rows, change})}));
  return Ok(g.Build());
}

// Row i is about as likely as 1 / i.
Tensor SkewedIds(unsigned step) {
  std::mt19937 random(step);
  std::vector<std::int64_t> ids(kBatch);
  for (std::int64_t& id : ids)
    id = static_cast<std::int64_t>(
             std::pow(kRows, static_cast<double>(random() % 100'000) / 100'000)) *
         7919 % kRows;
  return Ok(Tensor::From({kBatch}, ids));
}

std::string SavedTable(const std::string& name, const Tensor& table) {
  std::string path = ScratchFolder() + "/" + name + ".npy";
  Ok(WriteFile(path, Ok(EncodeNpy(table))));
  return path;
}

struct MemoryStore final : RowStore {
  TensorType type() const override { return table.type(); }
  Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) override {
    for (size_t i = 0; i < ids.size() && error.ok(); ++i)
      std::memcpy(&rows[i * kRowSize], Row(ids[i]), kRowSize);
    return error;
  }
  Status Write(std::span<const std::int64_t> ids, std::span<const std::byte> rows) override {
    for (size_t i = 0; i < ids.size() && write_error.ok(); ++i)
      std::memcpy(Row(ids[i]), &rows[i * kRowSize], kRowSize);
    return write_error;
  }
  float* Row(std::int64_t id) const { return table.data<float>() + id * kWidth; }

  static constexpr size_t kRowSize = kWidth * sizeof(float);
  Tensor table = Filled({kRows, kWidth}, 0);
  Status error;
  Status write_error;
};

TEST_CASE("a table ten times the budget trains as the whole table does, across a release") {
  constexpr unsigned kSteps = 60;
  const Tensor first = DeepTrainer::Noise({kRows, kWidth}, 1);
  Rig rig{.accelerator = GENERATE(false, true)};
  const CompileOptions options{.device = rig.accelerator ? "rigged" : "cpu"};
  Session whole = Ok(Ok(Engine::Create()).Compile(Trainer(first)));
  const std::string table = SavedTable("table", first);
  const std::string squares = SavedTable("squares", Filled(first.dims(), 0));

  const Engine engine = RiggedEngine(rig, {.threads = 2, .memory_budget = kBudget});
  for (const unsigned start : {0U, kSteps}) {
    Session session = Ok(engine.Compile(Trainer(Filled({kSlots, kWidth}, -1)), options));
    EmbeddingCache cache = Ok(EmbeddingCache::Create(
        session, {{"table", Ok(OpenTableFile(table))}, {"squares", Ok(OpenTableFile(squares))}}));
    Fails(OpenTableFile(table), StatusCode::kUnavailable, {"in use"});
    for (unsigned step = start; step < start + kSteps; ++step) {
      const Tensor slots = Ok(cache.Lookup(SkewedIds(step)));
      if (step % 4 != 0)
        Ok(cache.Prefetch(SkewedIds(step + 1 + step % 2)));  // Often the wrong batch.
      if (step % 7 == 0) Ok(cache.Flush());
      REQUIRE(Ok(session.Run({slots}))[0].ToDoubles() ==
              Ok(whole.Run({SkewedIds(step)}))[0].ToDoubles());
    }
    const EmbeddingCacheStats stats = cache.stats();
    CHECK(stats.hits > stats.misses / 3);
    CHECK(stats.misses > 2 * kSlots);
    CHECK(stats.prefetched > 0);
    CHECK(StatsOf(engine, options.device).peak_reserved <= kBudget);
    CHECK(session.stats().transient_bytes < Bytes(kSlots * kWidth * sizeof(float)));
    Ok(engine.ReleaseAllDevices());
    CHECK(Ok(ReadNpy(table)).ToDoubles() == Ok(whole.ReadVariable("table")).ToDoubles());
    CHECK(Ok(ReadNpy(squares)).ToDoubles() == Ok(whole.ReadVariable("squares")).ToDoubles());
    Fails(cache.Lookup(SkewedIds(0)), StatusCode::kUnavailable, {"released"});
  }
}

TEST_CASE("a store that fails loses no row, and reading or writing a variable writes rows back") {
  const Engine engine = Ok(Engine::Create());
  Session whole = Ok(engine.Compile(Trainer(Filled({kRows, kWidth}, 0))));
  std::optional<Session> session = Ok(engine.Compile(Trainer(Filled({kBatch, kWidth}, -1))));
  const auto table = std::make_shared<MemoryStore>();
  const auto squares = std::make_shared<MemoryStore>();
  std::optional<EmbeddingCache> cache =
      Ok(EmbeddingCache::Create(*session, {{"table", table}, {"squares", squares}}));
  unsigned steps = 0;
  const auto step = [&] {
    Ok(session->Run({Ok(cache->Lookup(SkewedIds(steps)))}));
    Ok(whole.Run({SkewedIds(steps++)}));
  };
  const auto stored = [&] {
    return table->table.ToDoubles() == Ok(whole.ReadVariable("table")).ToDoubles();
  };
  for (Status* error : {&table->error, &table->write_error, &squares->write_error}) {
    step();
    *error = {StatusCode::kFailed, "the server is down"};
    Fails(cache->Lookup(SkewedIds(steps)), StatusCode::kFailed, {"rows of", "the server is down"});
    *error = {};
  }
  step();
  CHECK_FALSE(stored());
  Ok(session->ReadVariable("squares"));
  CHECK(stored());
  step();
  Ok(session->WriteVariable("table", Filled({kBatch, kWidth}, 99)));
  step();
  session.reset();
  cache.reset();
  CHECK(stored());
}

TEST_CASE("a run resumes from a checkpoint's tables, whatever their files have taken since") {
  constexpr unsigned kSaved = 20;
  // It is over 4 MiB, and so passes in several pieces.
  const Tensor first = DeepTrainer::Noise({4 * kRows, kWidth}, 1);
  const auto ids = [](unsigned step) {
    std::vector<std::int64_t> spread = SkewedIds(step).ToIntegers();
    for (std::int64_t& id : spread) id *= 4;
    return Ok(Tensor::From({kBatch}, spread));
  };
  Rig rig{.accelerator = GENERATE(false, true)};
  const bool restarts = GENERATE(false, true);
  const Engine engine = RiggedEngine(rig, {.threads = 2, .memory_budget = kBudget});
  const std::string table = SavedTable("table", first);
  const std::string squares = SavedTable("squares", Filled(first.dims(), 0));
  const std::string checkpoint = ScratchFolder() + "/tables.safetensors";
  std::optional<Session> session;
  std::optional<EmbeddingCache> cache;
  const auto start = [&] {
    cache.reset();
    session.reset();
    session = Ok(engine.Compile(Trainer(Filled({kSlots, kWidth}, -1)),
                                {.device = rig.accelerator ? "rigged" : "cpu"}));
    cache = Ok(EmbeddingCache::Create(
        *session, {{"table", Ok(OpenTableFile(table))}, {"squares", Ok(OpenTableFile(squares))}}));
  };
  Session whole = Ok(Ok(Engine::Create()).Compile(Trainer(first)));

  start();
  for (unsigned step = 0; step < 2 * kSaved; ++step) {
    if (step == kSaved) Ok(SaveCheckpoint(checkpoint, *session, kSaved));
    Ok(session->Run({Ok(cache->Lookup(ids(step)))}));
    Ok(cache->Prefetch(ids(step + 1)));
    if (step < kSaved) Ok(whole.Run({ids(step)}));
  }
  const Checkpoint saved = Ok(ReadCheckpoint(checkpoint));
  for (const char* const name : {"table", "squares"})
    CHECK((saved.variables.at(name).ToDoubles() == Ok(whole.ReadVariable(name)).ToDoubles()));

  if (restarts) start();
  // Neither rows that were looked up nor those that were read ahead may outlast the load.
  Tensor slots = Ok(cache->Lookup(ids(kSaved)));
  Ok(cache->Prefetch(ids(kSaved + 1)));
  CHECK(Ok(LoadCheckpoint(checkpoint, *session)) == kSaved);
  for (unsigned step = kSaved; step < kSaved + 10; ++step) {
    REQUIRE(Ok(session->Run({slots}))[0].ToDoubles() == Ok(whole.Run({ids(step)}))[0].ToDoubles());
    slots = Ok(cache->Lookup(ids(step + 1)));
  }
  cache.reset();
  CHECK((Ok(ReadNpy(table)).ToDoubles() == Ok(whole.ReadVariable("table")).ToDoubles()));
  CHECK((Ok(ReadNpy(squares)).ToDoubles() == Ok(whole.ReadVariable("squares")).ToDoubles()));
}

TEST_CASE("a table loads from and exports to a whole one, and a bad file leaves it alone") {
  const Engine engine = Ok(Engine::Create());
  const Tensor trained = DeepTrainer::Noise({kRows, kWidth}, 2);
  const std::string good = ScratchFolder() + "/whole.safetensors";
  const std::string bad = ScratchFolder() + "/bad.safetensors";
  Session whole = Ok(engine.Compile(Trainer(trained)));
  Ok(SaveCheckpoint(good, whole));
  Session session = Ok(engine.Compile(Trainer(Filled({kSlots, kWidth}, -1))));
  Ok(SaveCheckpoint(bad, session));
  const auto table = std::make_shared<MemoryStore>();
  const auto squares = std::make_shared<MemoryStore>();
  const EmbeddingCache cache =
      Ok(EmbeddingCache::Create(session, {{"table", table}, {"squares", squares}}));

  Ok(LoadCheckpoint(bad, session));  // It has only the slots, and leaves the tables alone.
  Session other = Ok(engine.Compile(Trainer(Filled({7, kWidth}, -1))));
  Ok(SaveCheckpoint(bad, other));
  Fails(LoadCheckpoint(bad, session), StatusCode::kInvalidArgument, {"float32[7, 16]"});
  Fails(LoadWeights(bad, session), StatusCode::kInvalidArgument, {"float32[7, 16]"});
  const InputFile file = Ok(InputFile::Open(good));
  std::string bytes(file.size(), 0);
  Ok(file.Read(0, std::as_writable_bytes(std::span(bytes))));
  bytes.back() ^= 1;
  Ok(WriteFile(bad, bytes));
  Fails(LoadCheckpoint(bad, session), StatusCode::kInvalidArgument, {"checksum"});
  CHECK((table->table.ToDoubles() == Filled({kRows, kWidth}, 0).ToDoubles()));

  // The squares are zero on both sides, so their store need not take writes.
  squares->write_error = table->write_error = {StatusCode::kFailed, "it is read-only"};
  Fails(LoadWeights(good, session), StatusCode::kFailed, {"load the file again", "read-only"});
  table->write_error = {};
  CHECK(Ok(LoadWeights(good, session)).missing.empty());
  CHECK((table->table.ToDoubles() == trained.ToDoubles()));

  GraphBuilder g;
  g.Output("rows", g.Op("Identity", {g.Variable("table", Filled({kRows, kWidth}, 0))}));
  const std::string exported = ScratchFolder() + "/exported.onnx";
  Ok(ExportModel(exported, Ok(g.Build()), session));
  Session served = Ok(engine.Compile(Ok(LoadModel(exported))));
  CHECK((Ok(served.Run({}))[0].ToDoubles() == trained.ToDoubles()));
}

TEST_CASE("an embedding cache refuses what does not match") {
  Session session = Ok(Ok(Engine::Create()).Compile(Trainer(Filled({2, kWidth}, 0))));
  const auto store = std::make_shared<MemoryStore>();
  const auto create = [&](const std::string& name, const std::shared_ptr<RowStore>& with) {
    return EmbeddingCache::Create(session, {{name, with}});
  };
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  Fails(create("tables", store), kInvalid, {"no variable"});
  Fails(create("table", nullptr), kInvalid, {"null"});
  Fails(create("table", Ok(OpenTableFile(SavedTable("narrow", Filled({9, 3}, 0))))), kInvalid,
        {"float32[9, 3]"});
  Fails(OpenTableFile(SavedTable("scalar", Tensor::Scalar(1))), kInvalid, {"no rows"});
  EmbeddingCache cache = Ok(create("table", store));
  Fails(create("table", store), kInvalid, {"already"});
  const auto ids = [](const std::vector<std::int32_t>& values) {
    return Ok(Tensor::From({std::ssize(values)}, values));
  };
  Fails(cache.Lookup(ids({0, kRows})), kInvalid, {"20000 is outside"});
  Fails(cache.Prefetch(ids({-1})), kInvalid, {"-1 is outside"});
  Fails(cache.Lookup(ids({1, 2, 3})), StatusCode::kOutOfMemory, {"3 distinct"});
  Fails(cache.Lookup(Filled({1}, 0)), kInvalid, {"not integers"});
  CHECK(Ok(cache.Lookup(ids({5, 9, 5}), /*modifies=*/false)).ToIntegers() == Dims{0, 1, 0});
  Ok(cache.Flush());
  CHECK(cache.stats().written == 0);
}

}  // namespace
}  // namespace greenroom::test
