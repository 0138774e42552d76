#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "program/variable_store.h"

namespace greenroom {

class Communicator;
class Executor;
class Run;

// Runs that are under way, and those that wait for their turn, in order.
struct RunQueue {
  struct Entry {
    Executor* executor;
    std::shared_ptr<Run> run;
  };

  std::mutex mutex;  // It also guards the sets of actors of the executors that use the queue.
  size_t running = 0;
  std::deque<Entry> waiting;
};

struct SharedConstant {
  std::weak_ptr<std::byte> memory;
  std::shared_ptr<DeviceLease> home;
  bool streamed = false;       // That is the swap store of the device that reads it.
  std::weak_ptr<void> source;  // As in the scheduler's Buffer.
  std::string form;
  bool immutable = false;
  bool packed = false;
};

// What the graphs of one session share. Those that have variables take turns, so each
// finds in the pool the memory that the last one's arena had.
struct WeightStore {
  explicit WeightStore(std::shared_ptr<DeviceLease> device) : variables(std::move(device)) {}

  VariableStore variables;
  RunQueue turns;
  std::shared_ptr<Device> swap_files;  // What the host swaps through.
  bool has_swap_directory = false;     // Without one, only borrowed variables are swapped.

  // A graph that is compiled only when it runs gives its variables their memory by one of these.
  // The mutex guards the list, and keeps the graphs alive.
  std::mutex placing;
  std::map<const void*, std::function<Status()>> place_variables;

  // Held throughout a compilation; it guards what follows.
  std::mutex compiling;
  std::map<std::string, Dims> sharded;  // The whole shapes of what `replicas` split among them.
  std::shared_ptr<Communicator> replicas;
  // By the device that reads them, name and size.
  std::multimap<std::tuple<const Allocator*, std::string, Bytes>, SharedConstant> constants;
  // What a step of each graph takes of the first device, for as long as the graph lives.
  std::vector<std::weak_ptr<const Bytes>> steps;

  Bytes LargestStep() {
    std::erase_if(steps, [](const auto& step) { return step.expired(); });
    Bytes largest;
    for (const auto& step : steps) {
      if (const auto size = step.lock()) largest = std::max(largest, *size);
    }
    return largest;
  }
};

}  // namespace greenroom
