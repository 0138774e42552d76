#include "tests/emulated_cuda/nccl.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/device_access.h"
#include "tests/ranks/thread_ranks.h"

namespace greenroom::cuda::emulated {
namespace {

using Kind = Collective::Kind;
using Operation = Collective::Operation;

constexpr int kNcclInvalidUsage = 5;

// What the ranks with one id share.
struct Clique : Object, test::Meeting {
  std::set<int> devices;  // The machine's mutex guards it.
};

struct Member : Object {
  std::shared_ptr<Clique> clique;
  int rank = 0;
  int ranks = 0;
  int device = 0;
  int busy_polls = 0;  // As with a real one, the first collective has to make connections.
  bool has_queued = false;
  bool aborted = false;  // The clique's mutex guards it.

  bool in_progress() const { return std::ssize(clique->devices) < ranks || busy_polls > 0; }
};

template <class Body>
int RunNccl(const char* name, const Body& body) {
  int code = nccl::kSuccess;
  const CUresult refusal = RunCall<CUresult>(name, [&](Call& call) { code = body(call); });
  return refusal == CUDA_SUCCESS ? code : kNcclInvalidUsage;
}

// Waits for the other ranks, as NCCL's kernel does.
void Meet(Member& member, const Collective& staged) {
  Clique& clique = *member.clique;
  std::unique_lock lock(clique.mutex);
  const size_t round = clique.finished;
  clique.Arrive(member.rank, member.ranks, staged);
  clique.changed.wait(lock, [&] { return clique.finished > round || member.aborted; });
  if (clique.finished == round) --clique.present;
}

int Queue(const char* name, Kind kind, const void* input, void* output, size_t count,
          nccl::Type type, nccl::Op op, int root, nccl::Group group, void* handle) {
  static const std::map<int, DType> kTypes = {
      {0, DType::kInt8},    {1, DType::kUint8},   {2, DType::kInt32},   {4, DType::kInt64},
      {6, DType::kFloat16}, {7, DType::kFloat32}, {8, DType::kFloat64}, {9, DType::kBFloat16}};
  static const std::map<int, Operation> kOperations = {
      {0, Operation::kSum}, {2, Operation::kMax}, {3, Operation::kMin}, {4, Operation::kMean}};
  return RunNccl(name, [&](Call& call) {
    const auto member = call.Find<Member>(group);
    RequireValue(call.Device() == member->device, "the rank belongs to another device");
    RequireValue(!member->in_progress(), "the last call is still in progress");
    RequireValue(kTypes.contains(type) && kOperations.contains(op),
                 "the type or the op is unknown");
    StreamState& stream = call.OwnStream(static_cast<CUstream>(handle));

    const size_t each = count * SizeOf(kTypes.at(type));
    const auto staging = [&](Kind whole_for) {
      return std::make_shared<std::vector<std::byte>>(kind == whole_for ? each * member->ranks
                                                                        : each);
    };
    const auto sent = staging(Kind::kReduceScatter);
    const auto received = staging(Kind::kAllGather);
    const Collective staged{kind,  kOperations.at(op), kTypes.at(type), root,
                            count, sent->data(),       received->data()};
    call.Launch(stream, name, [=] {
      ReadDevice(sent->data(), reinterpret_cast<std::uintptr_t>(input), sent->size());
    });
    call.Submit(stream, {Work::Kind::kHostFunction, name,
                         [member, staged, sent, received] { Meet(*member, staged); }});
    call.Launch(stream, name, [=] {
      WriteDevice(reinterpret_cast<std::uintptr_t>(output), received->data(), received->size());
    });
    if (std::exchange(member->has_queued, true)) return nccl::kSuccess;
    member->busy_polls = 2;
    return nccl::kInProgress;
  });
}

int GetUniqueId(nccl::UniqueId* id) {
  return RunNccl("ncclGetUniqueId", [&](Call& call) {
    const auto handle = call.Add<std::uintptr_t>(std::make_shared<Clique>());
    std::memcpy(id->bytes + sizeof id->bytes - sizeof handle, &handle, sizeof handle);
    return nccl::kSuccess;
  });
}

int InitRank(nccl::Group* group, int ranks, nccl::UniqueId id, int rank, nccl::Config* config) {
  return RunNccl("ncclCommInitRankConfig", [&](Call& call) {
    RequireValue(config->magic == 0xcafebeef && config->blocking == 0, "it would block");
    std::uintptr_t handle = 0;
    std::memcpy(&handle, id.bytes + sizeof id.bytes - sizeof handle, sizeof handle);
    const auto member = std::make_shared<Member>();
    member->clique = call.Find<Clique>(handle);
    member->rank = rank;
    member->ranks = ranks;
    member->device = call.Device();
    RequireValue(member->clique->devices.insert(member->device).second, "two ranks share a device");
    if (!member->in_progress()) call.Remove<Clique>(handle);
    *group = call.Add<nccl::Group>(member);
    return nccl::kInProgress;
  });
}

int GetAsyncError(nccl::Group group, int* code) {
  return RunNccl("ncclCommGetAsyncError", [&](Call& call) {
    const auto member = call.Find<Member>(group);
    member->busy_polls = std::max(member->busy_polls - 1, 0);
    *code = member->in_progress() ? nccl::kInProgress : nccl::kSuccess;
    const std::scoped_lock lock(member->clique->mutex);
    RequireValue(member->clique->matched, "the ranks' collectives do not match");
    return nccl::kSuccess;
  });
}

int End(nccl::Group group) {
  return RunNccl("ncclCommAbort or ncclCommDestroy", [&](Call& call) {
    const auto member = call.Remove<Member>(group);
    const std::scoped_lock lock(member->clique->mutex);
    member->aborted = true;
    member->clique->changed.notify_all();
    return nccl::kSuccess;
  });
}

}  // namespace
}  // namespace greenroom::cuda::emulated

namespace greenroom::cuda {

nccl::Api EmulatedNccl() {
  using emulated::Queue;
  using enum Collective::Kind;
  using nccl::Group;
  using nccl::Op;
  using nccl::Type;
  return {
      .get_unique_id = emulated::GetUniqueId,
      .init_rank = emulated::InitRank,
      .get_async_error = emulated::GetAsyncError,
      .abort = emulated::End,
      .destroy = emulated::End,
      .error_string = [](int) { return "the emulator refused it"; },
      .all_reduce =
          [](const void* in, void* out, size_t count, Type type, Op op, Group group, void* on) {
            return Queue("ncclAllReduce", kAllReduce, in, out, count, type, op, 0, group, on);
          },
      .reduce_scatter =
          [](const void* in, void* out, size_t count, Type type, Op op, Group group, void* on) {
            return Queue("ncclReduceScatter", kReduceScatter, in, out, count, type, op, 0, group,
                         on);
          },
      .all_gather =
          [](const void* in, void* out, size_t count, Type type, Group group, void* on) {
            return Queue("ncclAllGather", kAllGather, in, out, count, type, {}, 0, group, on);
          },
      .broadcast =
          [](const void* in, void* out, size_t count, Type type, int root, Group group, void* on) {
            return Queue("ncclBroadcast", kBroadcast, in, out, count, type, {}, root, group, on);
          }};
}

}  // namespace greenroom::cuda
