#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "device/device.h"
#include "session/engine.h"

namespace greenroom::test {

// How a rigged device departs from the CPU. Change it only while nothing runs.
struct Rig {
  // Called where a node's kernel or an allocation is about to happen. An error takes its place.
  std::function<Status(const std::string& node)> before_kernel;
  std::function<Status()> before_allocation;
  // Acts as an accelerator: each stream runs on a thread of its own, and tensors need transfers.
  bool accelerator = false;
  std::set<std::string> missing_ops;
  // Makes small kernels look worth a stream of their own.
  double cost_factor = 1;
  // Changes what a node's kernel asks of the scheduler, and sees the addresses that it then gets.
  std::function<void(const Node&, KernelPlan&)> adjust_plan;
  std::function<void(const std::string& node, const LaunchArgs&)> inspect_launch;
};

// For Rig::adjust_plan: every output gets memory of its own.
inline void NeverInPlace(const Node& /*node*/, KernelPlan& plan) { plan.reuses.clear(); }

// The CPU device under a rig, which must outlive it. It also overwrites each block that is freed.
Backend RiggedBackend(Rig& rig);

// An engine whose "cpu" is rigged; or, for an accelerator, whose "rigged" is.
Engine RiggedEngine(Rig& rig, const EngineOptions& options);
MemoryStats StatsOf(const Engine& engine, const std::string& device = "cpu");

// Holds threads until the test opens it.
class Gate {
 public:
  void Pass();
  void AwaitArrivals(int count);
  void Open();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrivals_ = 0;
  bool open_ = false;
};

}  // namespace greenroom::test
