#include "device/cuda/host_jobs.h"

namespace greenroom::cuda {

Status HostJobs::Queue(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  lock.unlock();
  const CUresult result = context_.api().cuLaunchHostFunc(stream_, RunNext, this);
  if (result != CUDA_SUCCESS) {
    lock.lock();
    jobs_.pop_back();
    lock.unlock();
  }
  return context_.Check(result, "cuLaunchHostFunc");
}

void HostJobs::Abandon() {
  const std::scoped_lock running(running_);
  abandoned_ = true;
}

void HostJobs::RunNext(void* self) {
  HostJobs& queue = *static_cast<HostJobs*>(self);
  const std::scoped_lock running(queue.running_);
  if (queue.abandoned_) return;
  std::unique_lock lock(queue.mutex_);
  const std::function<void()> job = std::move(queue.jobs_.front());
  queue.jobs_.pop_front();
  lock.unlock();
  job();
}

}  // namespace greenroom::cuda
