#include "tests/ranks/thread_ranks.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "graph/tensor/element.h"

namespace greenroom::test {
namespace {

using Kind = Collective::Kind;
using Operation = Collective::Operation;

template <class T>
void Reduce(std::span<const Collective> all, size_t from, size_t at, void* output) {
  auto result = Convert<double>(static_cast<const T*>(all[0].input)[from]);
  for (const Collective& other : all.subspan(1)) {
    const auto next = Convert<double>(static_cast<const T*>(other.input)[from]);
    if (other.operation == Operation::kMax) {
      result = std::max(result, next);
    } else {
      result = other.operation == Operation::kMin ? std::min(result, next) : result + next;
    }
  }
  if (all[0].operation == Operation::kMean) result /= static_cast<double>(all.size());
  static_cast<T*>(output)[at] = Convert<T>(result);
}

// False if they do not match.
bool Combine(std::span<const Collective> collectives) {
  const auto form = [](const Collective& c) {
    return std::tuple(c.kind, c.operation, c.dtype, c.root, c.count);
  };
  const Collective& first = collectives[0];
  if (std::ranges::count(collectives, form(first), form) != std::ssize(collectives)) return false;
  const size_t bytes = first.count * SizeOf(first.dtype);
  for (size_t rank = 0; const Collective& own : collectives) {
    auto* const output = static_cast<std::byte*>(own.output);
    if (first.kind == Kind::kBroadcast) {
      std::memmove(output, collectives[first.root].input, bytes);
    } else if (first.kind == Kind::kAllGather) {
      for (size_t other = 0; other < collectives.size(); ++other)
        std::memcpy(output + other * bytes, collectives[other].input, bytes);
    } else if (first.kind == Kind::kAllReduce && rank > 0) {
      std::memcpy(output, first.output, bytes);
    } else {
      VisitElementType(first.dtype, [&]<class T>(T) {
        for (size_t i = 0; i < first.count; ++i)
          Reduce<T>(collectives, rank * first.count + i, i, output);
      });
    }
    ++rank;
  }
  return true;
}

class ThreadRank final : public Communicator {
 public:
  ThreadRank(Membership membership, std::shared_ptr<Meeting> meeting)
      : Communicator(std::move(membership)), meeting_(std::move(meeting)) {}

  Status Start(const Collective& collective) override {
    const std::scoped_lock lock(meeting_->mutex);
    ++started_;
    meeting_->Arrive(rank(), ranks(), collective);
    return {};
  }

  Result<bool> Wait(Seconds patience) override {
    Meeting& meeting = *meeting_;
    std::unique_lock lock(meeting.mutex);
    const bool done =
        meeting.changed.wait_for(lock, patience, [&] { return meeting.finished >= started_; });
    if (!meeting.matched) return Failed("the ranks' collectives do not match");
    return done;
  }

 private:
  const std::shared_ptr<Meeting> meeting_;
  size_t started_ = 0;
};

class HookedRank final : public Communicator {
 public:
  HookedRank(std::shared_ptr<Communicator> inner, StartHook hook)
      : Communicator(inner->membership()), inner_(std::move(inner)), hook_(std::move(hook)) {}

  Status Start(const Collective& collective) override {
    started_ = false;
    return hook_(collective, [&] {
      started_ = true;
      return inner_->Start(collective);
    });
  }
  Result<bool> Wait(Seconds patience) override { return inner_->Wait(patience); }
  bool Abort() override { return !started_ || inner_->Abort(); }

 private:
  const std::shared_ptr<Communicator> inner_;
  const StartHook hook_;
  bool started_ = false;
};

}  // namespace

std::shared_ptr<Communicator> Hooked(std::shared_ptr<Communicator> rank, StartHook hook) {
  return std::make_shared<HookedRank>(std::move(rank), std::move(hook));
}

void Meeting::Arrive(int rank, int ranks, const Collective& collective) {
  collectives.resize(ranks);
  collectives[rank] = collective;
  if (++present < collectives.size()) return;
  matched &= Combine(collectives);
  present = 0;
  ++finished;
  changed.notify_all();
}

Communicators ThreadRanks(int count, Communicator::Seconds timeout) {
  const auto meeting = std::make_shared<Meeting>();
  Communicators ranks;
  ranks.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    ranks.push_back(
        std::make_shared<ThreadRank>(Communicator::Membership{rank, count, timeout}, meeting));
  }
  return ranks;
}

}  // namespace greenroom::test
