#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>

#include "actors/variable_store.h"

namespace greenroom {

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

// What the graphs of one session share. Those that have variables take turns, so each
// finds in the pool the memory that the last one's arena had.
struct Family {
  explicit Family(std::shared_ptr<Residence> device) : variables(std::move(device)) {}

  VariableStore variables;
  RunQueue turns;
  std::shared_ptr<Device> swap_files;  // Where the host may swap to, or null.

  // Held throughout a compilation; it guards `constants`, which are known by device, name and size.
  std::mutex compiling;
  std::multimap<std::tuple<const Allocator*, std::string, Bytes>, std::weak_ptr<std::byte>>
      constants;
};

}  // namespace greenroom
