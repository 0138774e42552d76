#include "session/c/boundary.h"
#include "session/embedding/embedding_cache.h"

struct GrEmbeddingCache {
  greenroom::EmbeddingCache cache;
};

namespace greenroom::c {
namespace {

class HostsStore final : public RowStore {
 public:
  HostsStore(const GrRowStore& store, TensorType type) : store_(store), type_(std::move(type)) {}

  TensorType type() const override { return type_; }
  Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) override {
    return CallbackStatus(store_.read(store_.user, ids.data(), ids.size(), rows.data()));
  }
  Status Write(std::span<const std::int64_t> ids, std::span<const std::byte> rows) override {
    if (store_.write == nullptr) return Failed("the store has no function to write");
    return CallbackStatus(store_.write(store_.user, ids.data(), ids.size(), rows.data()));
  }
  Status Sync() override {
    return CallbackStatus(store_.sync != nullptr ? store_.sync(store_.user) : nullptr);
  }

 private:
  const GrRowStore store_;
  const TensorType type_;
};

Result<std::shared_ptr<RowStore>> Open(const GrRowStore& store) {
  if (store.path != nullptr) return OpenTableFile(store.path, store.read_only == 0);
  GR_NOT_NULL(store.type);
  GR_NOT_NULL(store.read);
  GR_ASSIGN(TensorType type, DeclaredType(*store.type));
  return std::make_shared<HostsStore>(store, std::move(type));
}

}  // namespace

extern "C" {

GrStatus* GrEmbeddingCacheCreate(GrSession* session, const GrRowStore* stores,
                                 GrEmbeddingCache** cache) {
  return Call([&]() -> Status {
    GR_CLEAR(cache);
    GR_NOT_NULL(session);
    GR_ASSIGN(const std::vector<GrRowStore> list, ReadList(stores, "GrRowStore"));
    std::map<std::string, std::shared_ptr<RowStore>> opened;
    for (const GrRowStore& store : list) {
      GR_NOT_NULL(store.variable);
      if (opened.contains(store.variable))
        return InvalidArgument("{} has two stores", Quoted(store.variable));
      GR_ASSIGN(opened[store.variable], Open(store));
    }
    GR_ASSIGN(EmbeddingCache created, EmbeddingCache::Create(session->session, std::move(opened)));
    *cache = new GrEmbeddingCache{std::move(created)};
    return {};
  });
}

GrStatus* GrEmbeddingCacheLookup(GrEmbeddingCache* cache, const int64_t* ids, size_t count,
                                 int32_t modifies, int64_t* slots) {
  return Call([&]() -> Status {
    GR_NOT_NULL(cache);
    GR_ASSIGN(const auto wanted, Array(ids, count, "ids"));
    GR_ASSIGN(const auto results, Array(slots, count, "slots"));
    GR_ASSIGN(const Tensor copy,
              Tensor::FromBytes({DType::kInt64, {std::ssize(wanted)}}, std::as_bytes(wanted)));
    GR_ASSIGN(const Tensor found, cache->cache.Lookup(copy, modifies != 0));
    std::copy_n(found.data<std::int64_t>(), count, results.begin());
    return {};
  });
}

GrStatus* GrEmbeddingCachePrefetch(GrEmbeddingCache* cache, const int64_t* ids, size_t count) {
  return Call([&]() -> Status {
    GR_NOT_NULL(cache);
    GR_ASSIGN(const auto wanted, Array(ids, count, "ids"));
    GR_ASSIGN(const Tensor copy,
              Tensor::FromBytes({DType::kInt64, {std::ssize(wanted)}}, std::as_bytes(wanted)));
    return cache->cache.Prefetch(copy);
  });
}

GrStatus* GrEmbeddingCacheFlush(GrEmbeddingCache* cache) {
  return Call([&]() -> Status {
    GR_NOT_NULL(cache);
    return cache->cache.Flush();
  });
}

void GrEmbeddingCacheFree(GrEmbeddingCache* cache) { delete cache; }

}  // extern "C"
}  // namespace greenroom::c
