#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace greenroom::cuda {

// Runs one stream's waits and completion notices in order, and sleeps between them. Each stream has
// its own, so that one stream's long work does not delay another's notice. Thread-safe.
class CompletionThread {
 public:
  CompletionThread() : thread_([this] { Serve(); }) {}
  CompletionThread(const CompletionThread&) = delete;
  CompletionThread& operator=(const CompletionThread&) = delete;
  // Runs the tasks that are left. A task must therefore not destroy it.
  ~CompletionThread();

  void Post(std::function<void()> task);

 private:
  void Serve();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace greenroom::cuda
