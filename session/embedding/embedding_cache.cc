#include "session/embedding/embedding_cache.h"

#include <algorithm>
#include <future>
#include <iterator>
#include <numeric>
#include <unordered_map>

#include "session/embedding/cached_table.h"
#include "session/embedding/slot_table.h"
#include "session/state.h"

namespace greenroom {
namespace {

using Indices = std::vector<std::int64_t>;

// Rows that were read from the stores and are not in the cache, so nothing can have changed them.
struct Staged {
  std::unordered_map<std::int64_t, std::int64_t> places;
  std::vector<std::vector<std::byte>> bytes;  // For each table.
};

Indices IdsOf(std::int64_t first, const Tensor& rows) {
  Indices ids(rows.dims()[0]);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

}  // namespace

// `mutex_` comes after the variable store's lock, so that Prefetch need not wait for a step.
class EmbeddingCache::State final : public VariableWatcher {
 public:
  State(std::shared_ptr<EngineState> engine, std::shared_ptr<WeightStore> weights,
        std::vector<CachedTable> tables)
      : engine_(std::move(engine)),
        weights_(std::move(weights)),
        tables_(std::move(tables)),
        slots_(tables_[0].slots()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() override {
    const Status flushed = Flush();
    if (!flushed.ok())
      engine_->logger.Warning(flushed.In("an embedding cache lost rows").message());
    weights_->variables.Unwatch(*this);
  }

  Result<Tensor> Lookup(const Tensor& ids, bool modifies) {
    Indices result;
    GR_TRY(BetweenSteps([&]() -> Status {
      Staged staged = TakeStaged();
      GR_ASSIGN(const Indices distinct, Distinct(ids));
      Indices missing;
      slots_.BeginBatch();
      for (const std::int64_t id : distinct) {
        if (slots_.SlotOf(id) == SlotTable::kNone) {
          missing.push_back(id);
        } else {
          slots_.Use(slots_.SlotOf(id), false);
        }
      }
      GR_TRY(BringIn(missing, staged));
      stats_.hits += distinct.size() - missing.size();
      stats_.misses += missing.size();
      result = ids.ToIntegers();
      for (std::int64_t& id : result) slots_.Use(id = slots_.SlotOf(id), modifies);
      return {};
    }));
    return Tensor::From(ids.dims(), result);
  }

  Status Prefetch(const Tensor& ids) {
    return engine_->Guarded([&]() -> Status {
      const std::scoped_lock lock(mutex_);
      TakeStaged();
      GR_ASSIGN(Indices missing, Distinct(ids));
      std::erase_if(missing,
                    [&](std::int64_t id) { return slots_.SlotOf(id) != SlotTable::kNone; });
      prefetch_ = std::async(std::launch::async, [this, missing = std::move(missing)] {
        Staged staged;
        // After an error, Lookup reads the rows itself and reports what it finds.
        return CatchExceptions([&] { return Stage(missing, staged); }).ok() ? std::move(staged)
                                                                            : Staged();
      });
      return {};
    });
  }

  Status Flush() {
    return BetweenSteps([&] { return FlushLocked(); });
  }

  Status Clear() {
    return engine_->Guarded(
        [&] { return weights_->variables.BetweenSteps([&] { return Before(Access::kWrite); }); });
  }

  EmbeddingCacheStats stats() {
    if (engine_->witness.forked()) return {};
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  Status Before(Access access) override {
    const std::scoped_lock lock(mutex_);
    if (access != Access::kRead) slots_.BeginBatch();  // No step will use the last Lookup's slots.
    GR_TRY(FlushLocked());
    if (access == Access::kRead) return {};
    TakeStaged();
    for (size_t slot = 0; slot < slots_.capacity(); ++slot)
      slots_.Assign(static_cast<std::int64_t>(slot), SlotTable::kNone);
    for (size_t i = 0; access == Access::kRelease && i < tables_.size(); ++i) tables_[i].LetGo();
    return {};
  }

  TensorType TableType(const std::string& name) const override { return Table(name).type(); }

  Status ReadRows(const std::string& name, std::int64_t first, const Tensor& rows) override {
    const std::scoped_lock lock(mutex_);
    if (prefetch_.valid()) prefetch_.wait();
    const Indices ids = IdsOf(first, rows);
    GR_TRY(WriteBack(Present(ids).slots));
    std::vector<std::byte> bytes;
    GR_TRY(Table(name).Fetch(ids, bytes));
    std::ranges::copy(bytes, rows.data<std::byte>());
    return SyncAtEnd(ids);
  }

  // Rows that are in the cache stay there, with their new values, so the last Lookup still holds.
  Status WriteRows(const std::string& name, std::int64_t first, const Tensor& rows) override {
    const std::scoped_lock lock(mutex_);
    TakeStaged();
    const Indices ids = IdsOf(first, rows);
    const std::span bytes(rows.data<std::byte>(), rows.type().bytes().count());
    const Hits hits = Present(ids);
    GR_TRY(Table(name).Load(hits.slots, hits.places, bytes));
    GR_ASSIGN(const bool changed, Table(name).Overwrite(ids, bytes));
    unsynced_ |= changed;
    return SyncAtEnd(ids);
  }

 private:
  struct Hits {
    Indices slots;
    Indices places;  // Among the ids.
  };

  Hits Present(const Indices& ids) const {
    Hits hits;
    for (std::int64_t place = 0; place < std::ssize(ids); ++place) {
      const std::int64_t slot = slots_.SlotOf(ids[place]);
      if (slot == SlotTable::kNone) continue;
      hits.slots.push_back(slot);
      hits.places.push_back(place);
    }
    return hits;
  }

  const CachedTable& Table(const std::string& name) const {
    return *std::ranges::find(tables_, name, &CachedTable::name);
  }

  Status SyncAtEnd(const Indices& ids) {
    return ids.back() + 1 == tables_[0].rows() ? Sync() : Status();
  }

  Status BetweenSteps(FunctionRef<Status()> body) {
    return engine_->Guarded([&] {
      return weights_->variables.BetweenSteps([&] {
        const std::scoped_lock lock(mutex_);
        return body();
      });
    });
  }

  Result<Indices> Distinct(const Tensor& ids) const {
    if (!IsInteger(ids.dtype()))
      return InvalidArgument("the ids are {}, not integers", ids.type().ToString());
    Indices distinct = ids.ToIntegers();
    std::ranges::sort(distinct);
    distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    const std::int64_t rows = tables_[0].rows();
    if (!distinct.empty() && (distinct.front() < 0 || distinct.back() >= rows)) {
      return InvalidArgument("the id {} is outside the table's {} rows",
                             distinct.front() < 0 ? distinct.front() : distinct.back(), rows);
    }
    if (distinct.size() > slots_.capacity()) {
      return OutOfMemory("the batch has {} distinct ids, and {} has {} rows", distinct.size(),
                         Quoted(tables_[0].name()), slots_.capacity());
    }
    return distinct;
  }

  Staged TakeStaged() { return prefetch_.valid() ? prefetch_.get() : Staged(); }

  Status Stage(const Indices& ids, Staged& staged) const {
    staged.bytes.resize(tables_.size());
    for (size_t i = 0; i < tables_.size(); ++i) GR_TRY(tables_[i].Fetch(ids, staged.bytes[i]));
    for (const std::int64_t id : ids) staged.places.emplace(id, staged.places.size());
    return {};
  }

  // A slot gives its row up only once that is written, and has the new one only once that is
  // loaded.
  Status BringIn(const Indices& missing, Staged& staged) {
    Indices unread = missing;
    const size_t prefetched =
        std::erase_if(unread, [&](std::int64_t id) { return staged.places.contains(id); });
    GR_TRY(Stage(unread, staged));
    Indices slots;
    Indices places;
    for (const std::int64_t id : missing) {
      slots.push_back(slots_.Choose());
      places.push_back(staged.places[id]);
    }
    GR_TRY(WriteBack(slots));
    for (const std::int64_t slot : slots) slots_.Assign(slot, SlotTable::kNone);
    for (size_t i = 0; i < tables_.size(); ++i)
      GR_TRY(tables_[i].Load(slots, places, staged.bytes[i]));
    for (size_t i = 0; i < slots.size(); ++i) slots_.Assign(slots[i], missing[i]);
    stats_.prefetched += prefetched;
    return {};
  }

  Status WriteBack(Indices slots) {
    std::erase_if(slots, [&](std::int64_t slot) { return !slots_.dirty(slot); });
    Indices ids;
    for (const std::int64_t slot : slots) ids.push_back(slots_.RowIn(slot));
    for (const CachedTable& table : tables_) GR_TRY(table.WriteBack(slots, ids));
    slots_.MarkWritten(slots);
    stats_.written += slots.size();
    unsynced_ |= !slots.empty();
    return {};
  }

  // In pieces, so that the host never holds the whole cache a second time.
  Status FlushLocked() {
    constexpr size_t kPiece = 4096;
    if (prefetch_.valid()) prefetch_.wait();
    Indices slots;
    for (size_t slot = 0; slot < slots_.capacity(); ++slot) {
      slots.push_back(static_cast<std::int64_t>(slot));
      if (slots.size() == kPiece || slot + 1 == slots_.capacity())
        GR_TRY(WriteBack(std::exchange(slots, {})));
    }
    return Sync();
  }

  Status Sync() {
    for (size_t i = 0; unsynced_ && i < tables_.size(); ++i) GR_TRY(tables_[i].Sync());
    unsynced_ = false;
    return {};
  }

  const std::shared_ptr<EngineState> engine_;
  const std::shared_ptr<WeightStore> weights_;
  std::mutex mutex_;
  std::vector<CachedTable> tables_;
  SlotTable slots_;
  EmbeddingCacheStats stats_;
  bool unsynced_ = false;
  std::future<Staged> prefetch_;
};

Result<EmbeddingCache> EmbeddingCache::Create(
    Session& session, std::map<std::string, std::shared_ptr<RowStore>> stores) {
  const std::shared_ptr<EngineState>& engine = session.state_->engine;
  return engine->Guarded([&]() -> Result<EmbeddingCache> {
    const std::shared_ptr<WeightStore>& weights = session.state_->weights;
    if (stores.empty()) return InvalidArgument("an embedding cache needs a table");
    std::vector<CachedTable> tables;
    std::vector<std::string> names;
    for (auto& [name, store] : stores) {
      GR_TRY(session.state_->ReachVariables(&name));
      const std::optional<VariableStore::Variable> variable = weights->variables.Find(name);
      if (!variable) return InvalidArgument("there is no variable {}", Quoted(name));
      Result<CachedTable> table = CachedTable::Create(name, *variable, std::move(store));
      GR_TRY(table.status().In("variable " + Quoted(name)));
      tables.push_back(*std::move(table));
      names.push_back(name);
      if (tables.back().rows() != tables[0].rows() || tables.back().slots() != tables[0].slots()) {
        return InvalidArgument("{} and {} differ in their numbers of rows", Quoted(names[0]),
                               Quoted(name));
      }
    }
    std::shared_ptr<State> state(new State(engine, weights, std::move(tables)),
                                 DeleteUnlessForked());
    GR_TRY(weights->variables.Watch(names, *state));
    return EmbeddingCache(std::move(state));
  });
}

EmbeddingCache::EmbeddingCache(std::shared_ptr<State> state) : state_(std::move(state)) {}
EmbeddingCache::EmbeddingCache(EmbeddingCache&&) noexcept = default;
EmbeddingCache& EmbeddingCache::operator=(EmbeddingCache&&) noexcept = default;
EmbeddingCache::~EmbeddingCache() = default;

Result<Tensor> EmbeddingCache::Lookup(const Tensor& ids, bool modifies) {
  return state_->Lookup(ids, modifies);
}
Status EmbeddingCache::Prefetch(const Tensor& ids) { return state_->Prefetch(ids); }
Status EmbeddingCache::Flush() { return state_->Flush(); }
Status EmbeddingCache::Clear() { return state_->Clear(); }
EmbeddingCacheStats EmbeddingCache::stats() const { return state_->stats(); }

}  // namespace greenroom
