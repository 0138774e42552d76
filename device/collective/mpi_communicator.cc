#include <algorithm>
#include <bit>
#include <climits>
#include <functional>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "device/collective/mpi_library.h"
#include "device/collective/providers.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = Communicator::Seconds;
using Kind = Collective::Kind;
using Operation = Collective::Operation;
using mpi::Handle;

// MPI has no 16-bit floats.
template <class T>
mpi::Reducer* ReducerOf(Operation operation) {
  static constexpr auto kApply = [](const void* from, void* into, int count, auto function) {
    for (int i = 0; i < count; ++i) {
      T& result = static_cast<T*>(into)[i];
      result = Convert<T>(
          function(Convert<float>(static_cast<const T*>(from)[i]), Convert<float>(result)));
    }
  };
  if (operation == Operation::kSum) {
    return [](const void* from, void* into, const int* count, Handle*) {
      kApply(from, into, *count, std::plus());
    };
  }
  if (operation == Operation::kMax) {
    return [](const void* from, void* into, const int* count, Handle*) {
      kApply(from, into, *count, std::ranges::max);
    };
  }
  return [](const void* from, void* into, const int* count, Handle*) {
    kApply(from, into, *count, std::ranges::min);
  };
}

// MPI moves data only inside its calls, and a piece at a time. A call that takes a while has moved
// some, so this goes on until a few in a row have not.
Result<bool> Drive(const mpi::Api& api, Handle& request, Seconds patience) {
  constexpr Seconds kBusyCall(2e-6);
  constexpr Seconds kIdleSpell(20e-6);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point now = start, busy = start;
       now - busy <= kIdleSpell && now - start <= patience;) {
    int done = 0;
    GR_TRY(api.Check(api.test(&request, &done, nullptr), "MPI_Test"));
    if (done != 0) return true;
    const Clock::time_point before = std::exchange(now, Clock::now());
    if (now - before > kBusyCall) busy = now;
  }
  return false;
}

Status Late(std::string_view call, Seconds timeout) {
  return {StatusCode::kDeadlineExceeded,
          Format("{} has waited {:g} s for the other ranks", call, timeout.count())};
}

Status Finish(const mpi::Api& api, Handle& request, std::string_view call, Seconds timeout) {
  constexpr std::chrono::microseconds kPause(200);
  for (const Clock::time_point start = Clock::now(); Clock::now() - start < timeout;) {
    GR_ASSIGN(const bool done, Drive(api, request, kPause));
    if (done) return {};
    std::this_thread::sleep_for(kPause);
  }
  return Late(call, timeout);
}

// The thread that starts MPI, which alone may end it. It is one of its own because MPI_Init_thread
// waits for every rank without a limit, and because any thread may destroy a communicator.
class MainThread {
 public:
  explicit MainThread(const mpi::Api& api) {
    std::promise<int> started;
    started_ = started.get_future();
    thread_ = std::thread([init = api.init_thread, finalize = api.finalize,
                           started = std::move(started), ends = ends_.get_future()]() mutable {
      int provided = 0;
      started.set_value(init(nullptr, nullptr, mpi::kThreadMultiple, &provided));
      if (ends.get()) finalize();
    });
  }
  MainThread(const MainThread&) = delete;
  MainThread& operator=(const MainThread&) = delete;
  ~MainThread() {
    if (!thread_.joinable()) return;
    ends_.set_value(false);
    thread_.detach();
  }

  Status AwaitStart(const mpi::Api& api, Seconds timeout) {
    if (started_.wait_for(timeout) != std::future_status::ready)
      return Late("MPI_Init_thread", timeout);
    return api.Check(started_.get(), "MPI_Init_thread");
  }

  void Finalize() {
    ends_.set_value(true);
    thread_.join();
  }

 private:
  std::future<int> started_;
  std::promise<bool> ends_;
  std::thread thread_;
};

bool HasEnded(const mpi::Api& api) {
  int ended = 0;
  return api.finalized(&ended) != 0 || ended != 0;
}

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(Membership membership, const mpi::Api& api, Handle group, Handle leaving,
                  std::unique_ptr<MainThread> main)
      : Communicator(std::move(membership)),
        api_(api),
        group_(group),
        leaving_(leaving),
        main_(std::move(main)) {}
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  // MPI_Finalize too would wait without a limit, so it comes only once all ranks are here.
  ~MpiCommunicator() override {
    if (!Expect(0).ok() || HasEnded(api_)) return;
    if (main_ && (api_.ibarrier(leaving_, &request_) != 0 ||
                  !Finish(api_, request_, "MPI_Ibarrier", membership().timeout).ok())) {
      return;
    }
    for (auto& [key, op] : own_ops_) api_.op_free(&op);
    api_.comm_free(&group_);
    api_.comm_free(&leaving_);
    if (main_) main_->Finalize();
  }

  Status Start(const Collective& collective) override {
    if (HasEnded(api_)) return Failed("MPI was finalized");
    if (collective.count > INT_MAX)
      return Unsupported("MPI cannot exchange {} elements at once", collective.count);
    const auto count = static_cast<int>(collective.count);
    Handle type = TypeOf(collective.dtype);
    if (collective.kind == Kind::kBroadcast) {
      return api_.Check(
          api_.ibcast(collective.input, count, type, collective.root, group_, &request_),
          "MPI_Ibcast");
    }
    if (collective.kind == Kind::kAllGather) {
      return api_.Check(api_.iallgather(collective.input, count, type, collective.output, count,
                                        type, group_, &request_),
                        "MPI_Iallgather");
    }
    GR_ASSIGN(Handle op, OpFor(collective));
    if (collective.kind == Kind::kAllReduce) {
      return api_.Check(api_.iallreduce(std::bit_cast<void*>(mpi::kInPlace), collective.output,
                                        count, type, op, group_, &request_),
                        "MPI_Iallreduce");
    }
    return api_.Check(api_.ireduce_scatter_block(collective.input, collective.output, count, type,
                                                 op, group_, &request_),
                      "MPI_Ireduce_scatter_block");
  }

  // There is no Abort: MPI cannot cancel a collective, and a peer may write to its memory directly.
  Result<bool> Wait(Seconds patience) override { return Drive(api_, request_, patience); }

 private:
  Handle TypeOf(DType dtype) const {
    if (dtype == DType::kFloat32) return api_.float32;
    if (dtype == DType::kFloat64) return api_.float64;
    if (dtype == DType::kInt8) return api_.int8;
    if (dtype == DType::kInt32) return api_.int32;
    if (dtype == DType::kInt64) return api_.int64;
    return IsFloat(dtype) ? api_.uint16 : api_.uint8;
  }

  Result<Handle> OpFor(const Collective& collective) {
    const Operation operation = collective.operation;
    if (TypeOf(collective.dtype) != api_.uint16) {
      if (operation == Operation::kSum) return api_.sum;
      return operation == Operation::kMax ? api_.max : api_.min;
    }
    mpi::Reducer* const reducer = collective.dtype == DType::kFloat16
                                      ? ReducerOf<Float16>(operation)
                                      : ReducerOf<BFloat16>(operation);
    if (const auto known = own_ops_.find(reducer); known != own_ops_.end()) return known->second;
    Handle op = nullptr;
    GR_TRY(api_.Check(api_.op_create(reducer, /*commutes=*/1, &op), "MPI_Op_create"));
    return own_ops_[reducer] = op;
  }

  const mpi::Api api_;
  Handle group_;
  // For the last barrier. MPI pairs collectives by their order alone, so on `group_` it could meet
  // the data of a rank that goes on.
  Handle leaving_;
  const std::unique_ptr<MainThread> main_;  // Null if the host started MPI.
  Handle request_ = nullptr;
  std::map<mpi::Reducer*, Handle> own_ops_;
};

// A copy of the group keeps our collectives and our error handler apart from the host's.
Result<Handle> CopyGroup(const mpi::Api& api, Handle original, Seconds timeout) {
  const auto group = std::make_shared<Handle>();
  Handle request = nullptr;
  GR_TRY(api.Check(api.comm_idup(original, group.get(), &request), "MPI_Comm_idup"));
  if (Status copied = Finish(api, request, "MPI_Comm_idup", timeout); !copied.ok()) {
    KeepForever(group);
    return copied;
  }
  GR_TRY(api.Check(api.comm_set_errhandler(*group, api.errors_return), "MPI_Comm_set_errhandler"));
  return *group;
}

Result<std::shared_ptr<Communicator>> Connect(const MpiOptions& options) {
  Communicator::Membership membership{.timeout = options.timeout};
  GR_TRY(membership.Check());
  GR_ASSIGN(const mpi::Api api, mpi::Load());
  if (HasEnded(api)) return Unavailable("MPI was finalized, and cannot start again");
  int running = 0;
  GR_TRY(api.Check(api.initialized(&running), "MPI_Initialized"));
  std::unique_ptr<MainThread> main;
  if (running == 0) {
    if (options.group != nullptr) return InvalidArgument("MPI has not started, so it has no group");
    main = std::make_unique<MainThread>(api);
    GR_TRY(main->AwaitStart(api, options.timeout));
    api.comm_set_errhandler(api.world, api.errors_return);
  }
  int threading = 0;
  GR_TRY(api.Check(api.query_thread(&threading), "MPI_Query_thread"));
  if (threading < mpi::kThreadSerialized)
    return Unsupported("MPI was started for one thread, and must allow MPI_THREAD_SERIALIZED");

  GR_ASSIGN(Handle group,
            CopyGroup(api, options.group != nullptr ? options.group : api.world, options.timeout));
  GR_ASSIGN(Handle leaving, CopyGroup(api, group, options.timeout));
  GR_TRY(api.Check(api.comm_rank(group, &membership.rank), "MPI_Comm_rank"));
  GR_TRY(api.Check(api.comm_size(group, &membership.ranks), "MPI_Comm_size"));
  return std::make_shared<MpiCommunicator>(membership, api, group, leaving, std::move(main));
}

}  // namespace

Result<std::shared_ptr<Communicator>> ConnectMpi(const MpiOptions& options) {
  return CatchExceptions([&] { return Connect(options); });
}

}  // namespace greenroom
