#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "actors/flow/host_tensors.h"
#include "actors/run/run.h"
#include "graph/flow/state.h"

namespace greenroom {

// A session's state between its runs, in the host's pool. State that grows has room to spare, into
// which a run writes its output where it lies. Thread-safe, for one run at a time.
class StateStore {
 public:
  // `inputs` are those of the model that runs, with its state, whose growing axes are first.
  StateStore(std::vector<StateLink> links, std::vector<InputSpec> inputs,
             std::shared_ptr<Allocator> pool);

  // Adds the state to the inputs or values of `run`. Returns what Keep needs.
  Result<std::uint64_t> Feed(Run& run) const;
  // Takes the state out of the results of a run that has succeeded. It is dropped unless it
  // `stays`, or if Reset came after Feed.
  void Keep(Run& run, std::uint64_t epoch, bool stays);
  void Reset();

  // Without the elements for state.
  template <class T>
  void DropInputs(std::vector<T>& inputs) const {
    for (size_t i = links_.size(); i-- > 0;) inputs.erase(inputs.begin() + links_[i].input);
  }
  template <class T>
  void DropOutputs(std::vector<T>& outputs) const {
    for (const size_t output : last_output_first_) outputs.erase(outputs.begin() + output);
  }

 private:
  struct Kept {
    Tensor value;
    Bytes capacity;  // Of its storage, from its first element on.
  };

  Result<Tensor> Fresh(const StateLink& link, const std::vector<const Tensor*>& given) const;
  void MakeRoom(Kept& kept) const;

  const std::vector<StateLink> links_;
  const std::vector<InputSpec> inputs_;
  const HostTensors host_;
  std::vector<size_t> last_output_first_;

  mutable std::mutex mutex_;
  std::vector<Kept> kept_;  // One for each link, or none.
  std::uint64_t epoch_ = 0;
};

}  // namespace greenroom
