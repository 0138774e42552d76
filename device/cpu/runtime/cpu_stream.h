#pragma once

#include <cstring>
#include <memory>

#include "device/cpu/runtime/onednn.h"
#include "device/stream.h"

namespace greenroom::cpu {

class CpuStream final : public Stream {
 public:
  explicit CpuStream(std::shared_ptr<Onednn> onednn) : onednn_(std::move(onednn)) {}

  OnednnStreams& onednn() { return onednn_; }

  bool synchronous() const override { return true; }

  Status Copy(void* to, const void* from, Bytes size, CopyDirection /*direction*/) override {
    if (!size.empty()) std::memcpy(to, from, size.count());
    return {};
  }

  Result<std::shared_ptr<Event>> Record() override { return std::make_shared<PastEvent>(); }
  Status Wait(const std::shared_ptr<Event>& event) override { return event->Wait(); }
  void WhenComplete(std::function<void(Status)> done) override { done({}); }

 private:
  class PastEvent final : public Event {
   public:
    bool IsComplete() const override { return true; }
    Status Wait() const override { return {}; }
  };

  OnednnStreams onednn_;
};

}  // namespace greenroom::cpu
