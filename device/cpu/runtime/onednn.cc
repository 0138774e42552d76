#include "device/cpu/runtime/onednn.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "base/text.h"

namespace greenroom::cpu {
namespace {

class ThreadPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  ThreadPool(WorkerPool& workers, int threads) : workers_(workers), threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return WorkerPool::InParallelFor(); }
  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    if (threads_ > 1) return workers_.ParallelFor(count, [&](int index) { task(index, count); });
    for (int index = 0; index < count; ++index) task(index, count);
  }

 private:
  WorkerPool& workers_;
  const int threads_;
};

}  // namespace

struct Onednn::State {
  ThreadPool serial;
  ThreadPool parallel;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
};

Onednn::Onednn(WorkerPool& workers)
    : state_(new State{{workers, 1}, {workers, workers.threads()}}) {
  // Its cache would keep the code for a thousand shapes, outside every budget and after their
  // programs have gone.
  dnnl::set_primitive_cache_capacity(0);
}

Onednn::~Onednn() = default;

std::string Onednn::Version() {
  const dnnl_version_t& version = *dnnl_version();
  return Format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
}

dnnl_engine* Onednn::engine() const { return state_->engine.get(); }

OnednnStreams::~OnednnStreams() {
  for (dnnl_stream* const stream : streams_) {
    if (stream != nullptr) dnnl_stream_destroy(stream);
  }
}

dnnl_stream* OnednnStreams::Get(bool parallel) {
  dnnl_stream*& stream = streams_[parallel ? 1 : 0];
  if (stream == nullptr) {
    dnnl::threadpool_interop::threadpool_iface* const pool =
        parallel ? &onednn_->state_->parallel : &onednn_->state_->serial;
    dnnl::error::wrap_c_api(dnnl_threadpool_interop_stream_create(&stream, onednn_->engine(), pool),
                            "oneDNN could not create a stream");
  }
  return stream;
}

}  // namespace greenroom::cpu
