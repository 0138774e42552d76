#include "device/collective/nccl.h"

#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "device/collective/host_exchange.h"
#include "device/collective/providers.h"
#include "device/collective/shared_library.h"
#include "graph/ir/digest.h"

namespace greenroom {
namespace nccl {
namespace {

using Kind = Collective::Kind;
using Operation = Collective::Operation;

Status Check(const Api& api, int code) {
  if (code == kSuccess || code == kInProgress) return {};
  return Failed("NCCL failed with error {}: {}", code, Printable(api.error_string(code)));
}

Type TypeOf(DType dtype) {
  if (dtype == DType::kFloat32) return kFloat32;
  if (dtype == DType::kFloat64) return kFloat64;
  if (dtype == DType::kFloat16) return kFloat16;
  if (dtype == DType::kBFloat16) return kBFloat16;
  if (dtype == DType::kInt32) return kInt32;
  if (dtype == DType::kInt64) return kInt64;
  return dtype == DType::kInt8 ? kInt8 : kUint8;
}

Op OpOf(Operation operation) {
  if (operation == Operation::kMax) return kMax;
  if (operation == Operation::kMin) return kMin;
  return operation == Operation::kMean ? kAverage : kSum;
}

// A device's collective comes with that device's context current, which is how NCCL learns of it.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Membership membership, const Api& api, std::shared_ptr<Communicator> host,
                   const UniqueId& id)
      : Communicator(std::move(membership)), api_(api), host_(std::move(host)), id_(id) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  ~NcclCommunicator() override {
    const Status state = health();
    if (state.code() == StatusCode::kUnavailable) return;  // This is a forked child.
    if (!state.ok()) host_->Break(state);
    if (group_ != nullptr) (state.ok() ? api_.destroy : api_.abort)(group_);
  }

  Status Start(const Collective& collective) override {
    current_ = collective;
    queued_ = false;
    if (!collective.on_device) return host_->Start(collective);
    if (group_ != nullptr) return {};
    Config config;
    return Check(api_, api_.init_rank(&group_, ranks(), id_, rank(), &config));
  }

  // No call may be made while the one before is in progress.
  Result<bool> Wait(Seconds patience) override {
    if (!current_.on_device) return host_->Wait(patience);
    int state = kSuccess;
    GR_TRY(Check(api_, api_.get_async_error(group_, &state)));
    GR_TRY(Check(api_, state));
    if (state == kInProgress) return false;
    if (std::exchange(queued_, true)) return true;
    state = Queue();
    GR_TRY(Check(api_, state));
    return state == kSuccess;
  }

  bool Abort() override {
    if (!current_.on_device) return host_->Abort();
    return group_ == nullptr || api_.abort(std::exchange(group_, nullptr)) == kSuccess;
  }

 private:
  int Queue() const {
    const Collective& c = current_;
    const Type type = TypeOf(c.dtype);
    if (c.kind == Kind::kAllGather)
      return api_.all_gather(c.input, c.output, c.count, type, group_, c.stream);
    if (c.kind == Kind::kBroadcast)
      return api_.broadcast(c.input, c.output, c.count, type, c.root, group_, c.stream);
    const auto reduce = c.kind == Kind::kAllReduce ? api_.all_reduce : api_.reduce_scatter;
    return reduce(c.input, c.output, c.count, type, OpOf(c.operation), group_, c.stream);
  }

  const Api api_;
  const std::shared_ptr<Communicator> host_;
  const UniqueId id_;
  Group group_ = nullptr;
  Collective current_;
  bool queued_ = false;
};

Result<Api> Bind() {
  const char* const chosen =
      std::getenv("GREENROOM_NCCL_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
  GR_ASSIGN(SharedLibrary library,
            SharedLibrary::Open({chosen != nullptr && *chosen != '\0' ? chosen : "libnccl.so.2"},
                                RTLD_LOCAL));
  Api api{};
  library.Find("ncclGetUniqueId", api.get_unique_id);
  library.Find("ncclCommInitRankConfig", api.init_rank);
  library.Find("ncclCommGetAsyncError", api.get_async_error);
  library.Find("ncclCommAbort", api.abort);
  library.Find("ncclCommDestroy", api.destroy);
  library.Find("ncclGetErrorString", api.error_string);
  library.Find("ncclAllReduce", api.all_reduce);
  library.Find("ncclReduceScatter", api.reduce_scatter);
  library.Find("ncclAllGather", api.all_gather);
  library.Find("ncclBroadcast", api.broadcast);
  GR_TRY(library.status());
  return api;
}

}  // namespace

Result<Api> Load() {
  Result<Api> api = Bind();
  if (api.ok()) return api;
  return Unavailable(
      "NCCL 2.14 or later cannot be loaded ({}). Add its folder to LD_LIBRARY_PATH, or set "
      "GREENROOM_NCCL_LIBRARY",
      api.status().message());
}

Result<std::shared_ptr<Communicator>> Connect(const Api& api, std::shared_ptr<Communicator> host,
                                              std::string backend) {
  constexpr std::string_view kName = "connecting NCCL";
  if (host == nullptr) return InvalidArgument("NCCL needs a communicator for the host");
  UniqueId id{};
  if (host->rank() == 0) GR_TRY(Check(api, api.get_unique_id(&id)));
  GR_TRY(Agree(*host, kName, {.exchanges = Digest().Add(kName).value(), .bytes = sizeof id}));
  GR_ASSIGN(const Tensor own,
            Tensor::FromBytes({DType::kUint8, {sizeof id}}, std::as_bytes(std::span(&id, 1))));
  GR_ASSIGN(const Tensor first, TakeFromFirst(*host, kName, own));
  std::memcpy(&id, first.data(), sizeof id);
  Communicator::Membership membership = host->membership();
  membership.backend = std::move(backend);
  return std::make_shared<NcclCommunicator>(std::move(membership), api, std::move(host), id);
}

}  // namespace nccl

Result<std::shared_ptr<Communicator>> ConnectNccl(std::shared_ptr<Communicator> host) {
  return CatchExceptions([&]() -> Result<std::shared_ptr<Communicator>> {
    GR_ASSIGN(const nccl::Api api, nccl::Load());
    return nccl::Connect(api, std::move(host), "cuda");
  });
}

}  // namespace greenroom
