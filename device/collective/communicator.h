#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "base/fork_witness.h"
#include "base/status.h"
#include "graph/tensor/dtype.h"

namespace greenroom {

class Stream;

// One exchange, which every rank makes with the same arguments but for the addresses.
struct Collective {
  enum class Kind : std::uint8_t { kAllReduce, kAllGather, kReduceScatter, kBroadcast };
  enum class Operation : std::uint8_t { kSum, kMax, kMin, kMean };  // kMean only on a device.

  Kind kind = Kind::kAllReduce;
  Operation operation = Operation::kSum;
  // uint8 where nothing is reduced; otherwise a float type, int8, uint8, int32 or int64.
  DType dtype = DType::kUint8;
  int root = 0;  // Of a broadcast.
  // In elements. AllGather's output and ReduceScatter's input hold this many for each rank in turn.
  size_t count = 0;
  void* input = nullptr;
  void* output = nullptr;  // The input itself, for AllReduce and Broadcast.
  bool on_device = false;  // Otherwise both are in host memory.
  void* stream = nullptr;  // Where a device's work is queued: the back end's own handle.
};

// The processes that run a graph together, and the library that connects them. A provider overrides
// the three virtual functions, which are called on any thread and for one collective at a time.
//
// After a collective has failed, the ranks are no longer in step, and all later ones fail at once.
// Sessions that share a communicator must not run at the same time.
class Communicator {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kDefaultTimeout{600};

  struct Membership {
    int rank = 0;
    int ranks = 1;
    Seconds timeout = kDefaultTimeout;  // For each collective, with the wait for slower ranks.
    std::string backend = "cpu";        // Whose memory it reaches, beside the host's.

    Status Check() const;
  };

  explicit Communicator(Membership membership) : membership_(std::move(membership)) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  const Membership& membership() const { return membership_; }
  int rank() const { return membership_.rank; }
  int ranks() const { return membership_.ranks; }

  // Begins the collective, and waits for no other rank.
  virtual Status Start(const Collective& collective) = 0;
  // Whether it is over, or for a device, queued; it is then called until the stream has done it,
  // to learn of errors. It may return at once, and must do so after about `patience`.
  virtual Result<bool> Wait(Seconds patience) = 0;
  // Follows an error or a timeout. True if the library has let go of the collective's memory, which
  // is otherwise never used again.
  virtual bool Abort() { return false; }

  // Takes this rank out of the group, which it then leaves without waiting for the others.
  void Break(const Status& cause);
  // What broke it, if anything has.
  Status health() const;

  // The rest is for the engine. It is not part of the public API, and may change.

  struct Watch {
    Stream* stream = nullptr;        // For a collective on a device.
    std::function<bool()> unwanted;  // Optional.
    std::function<void()> forfeit;   // Called if the library may still touch the memory.
  };
  // Blocks until the collective is over, has failed, is late or is unwanted.
  Status Run(std::string_view name, const Collective& collective, const Watch& watch);
  // Notes that the ranks have agreed on `count` collectives. Breaks if the last such run of them is
  // unfinished, since the other ranks would take what comes next for the rest of it.
  Status Expect(size_t count);

 private:
  Status Await(const Collective& collective, const Watch& watch);

  const Membership membership_;
  const ForkWitness witness_;
  std::mutex running_;
  mutable std::mutex mutex_;  // It guards what follows.
  Status broken_;
  size_t expected_ = 0;
};

}  // namespace greenroom
