// oneDNN on the engine's threads. This header needs none of oneDNN's own.
#pragma once

#include <memory>
#include <string>

#include "base/worker_pool.h"

struct dnnl_engine;
struct dnnl_stream;

namespace greenroom::cpu {

// One device's oneDNN engine. Thread-safe. `workers` must outlive it.
class Onednn {
 public:
  explicit Onednn(WorkerPool& workers);
  Onednn(const Onednn&) = delete;
  Onednn& operator=(const Onednn&) = delete;
  ~Onednn();

  static std::string Version();
  dnnl_engine* engine() const;

 private:
  friend class OnednnStreams;
  struct State;
  std::unique_ptr<State> state_;
};

// The oneDNN streams behind one of ours, made on first use. One thread at a time.
class OnednnStreams {
 public:
  explicit OnednnStreams(std::shared_ptr<Onednn> onednn) : onednn_(std::move(onednn)) {}
  OnednnStreams(const OnednnStreams&) = delete;
  OnednnStreams& operator=(const OnednnStreams&) = delete;
  ~OnednnStreams();

  // A primitive runs on a stream with as many threads as it was made for: one, or all.
  dnnl_stream* Get(bool parallel);

 private:
  std::shared_ptr<Onednn> onednn_;
  dnnl_stream* streams_[2] = {};
};

}  // namespace greenroom::cpu
