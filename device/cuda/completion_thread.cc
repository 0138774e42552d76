#include "device/cuda/completion_thread.h"

#include <pthread.h>

namespace greenroom::cuda {

CompletionThread::~CompletionThread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

// Notifies under the lock: the task may lead to this object's destruction as soon as it starts.
void CompletionThread::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

void CompletionThread::Serve() {
  pthread_setname_np(pthread_self(), "greenroom-cuda");
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace greenroom::cuda
