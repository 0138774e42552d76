#include <chrono>

#include "session/c/boundary.h"
#include "session/replicas.h"

namespace greenroom::c {
namespace {

Communicator::Seconds TimeoutOf(std::uint64_t nanoseconds) {
  const std::chrono::duration<double, std::nano> given(static_cast<double>(nanoseconds));
  return nanoseconds > 0 ? Communicator::Seconds(given) : Communicator::kDefaultTimeout;
}

class HostsCommunicator final : public Communicator {
 public:
  HostsCommunicator(Membership membership, const GrTransport& transport)
      : Communicator(std::move(membership)), transport_(transport) {}
  HostsCommunicator(const HostsCommunicator&) = delete;
  HostsCommunicator& operator=(const HostsCommunicator&) = delete;
  ~HostsCommunicator() override {
    if (transport_.release != nullptr) transport_.release(transport_.user);
  }

  Status Start(const Collective& collective) override {
    static_assert(GR_BROADCAST == static_cast<int>(Collective::Kind::kBroadcast) &&
                  GR_MEAN == static_cast<int>(Collective::Operation::kMean));
    const GrCollective described = {.size = sizeof described,
                                    .kind = static_cast<std::int32_t>(collective.kind),
                                    .operation = static_cast<std::int32_t>(collective.operation),
                                    .dtype = Describe(collective.dtype, {}, nullptr, kHost).dtype,
                                    .root = collective.root,
                                    .count = collective.count,
                                    .input = collective.input,
                                    .output = collective.output,
                                    .on_device = collective.on_device ? 1U : 0U,
                                    .stream = collective.stream};
    return CallbackStatus(transport_.start(transport_.user, &described));
  }

  Result<bool> Wait(Seconds patience) override {
    if (transport_.wait == nullptr) return true;
    std::int32_t done = 0;
    const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(patience);
    GR_TRY(CallbackStatus(transport_.wait(transport_.user, nanoseconds.count(), &done)));
    return done != 0;
  }

  bool Abort() override {
    if (transport_.abort != nullptr) return transport_.abort(transport_.user) != 0;
    return transport_.wait == nullptr && membership().backend == Membership().backend;
  }

 private:
  const GrTransport transport_;
};

}  // namespace

extern "C" {

GrStatus* GrCommunicatorCreate(const GrTransport* transport, GrCommunicator** communicator) {
  return Call([&]() -> Status {
    GR_CLEAR(communicator);
    GR_NOT_NULL(transport);
    GR_ASSIGN(const GrTransport given, ReadStruct(transport, "GrTransport"));
    if (given.start == nullptr) return InvalidArgument("a GrTransport needs its start function");
    Communicator::Membership membership{given.rank, given.ranks, TimeoutOf(given.timeout_ns)};
    if (given.backend != nullptr) membership.backend = given.backend;
    GR_TRY(membership.Check());
    *communicator = new GrCommunicator{std::make_shared<HostsCommunicator>(membership, given)};
    return {};
  });
}

GrStatus* GrCommunicatorConnectMpi(void* group, uint64_t timeout_ns,
                                   GrCommunicator** communicator) {
  return Call([&]() -> Status {
    GR_CLEAR(communicator);
    GR_ASSIGN(std::shared_ptr<Communicator> connected, ConnectMpi({TimeoutOf(timeout_ns), group}));
    *communicator = new GrCommunicator{std::move(connected)};
    return {};
  });
}

GrStatus* GrCommunicatorConnectNccl(GrCommunicator* host, GrCommunicator** communicator) {
  return Call([&]() -> Status {
    GR_CLEAR(communicator);
    GR_NOT_NULL(host);
    GR_ASSIGN(std::shared_ptr<Communicator> connected, ConnectNccl(host->communicator));
    *communicator = new GrCommunicator{std::move(connected)};
    return {};
  });
}

GrStatus* GrCommunicatorGetRank(const GrCommunicator* communicator, int32_t* rank, int32_t* ranks) {
  return Call([&]() -> Status {
    GR_NOT_NULL(communicator);
    if (rank != nullptr) *rank = communicator->communicator->rank();
    if (ranks != nullptr) *ranks = communicator->communicator->ranks();
    return {};
  });
}

void GrCommunicatorFree(GrCommunicator* communicator) { delete communicator; }

GrStatus* GrSessionBroadcastVariables(GrSession* session, GrCommunicator* communicator) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(communicator);
    GR_TRY(session->witness.Check());
    return BroadcastVariables(session->session, *communicator->communicator);
  });
}

}  // extern "C"
}  // namespace greenroom::c
