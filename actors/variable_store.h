#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "actors/program.h"
#include "base/function_ref.h"
#include "graph/tensor.h"

namespace greenroom {

// Copies `size` bytes between the host and a device's memory, and waits for the copy.
Status CopyAndWait(Device& device, void* to, const void* from, Bytes size, CopyDirection direction);

// The host's access to a program's variables, which falls between two steps. Thread-safe.
class VariableStore {
 public:
  explicit VariableStore(const Program& program) : program_(program) {}

  // The actors bracket each step with these. BeginStep waits for at most one copy.
  void BeginStep();
  void EndStep();

  // Reading still works after the device was released.
  Result<Tensor> Read(const std::string& name);
  Status Write(const std::string& name, const Tensor& value);

  // Saves every variable on the host. For the residence's write-back hook.
  Status WriteBack();

 private:
  Result<const Program::Port*> Find(const std::string& name) const;
  Result<Tensor> Download(const Program::Port& variable) const;
  std::byte* AddressOf(const Program::Port& variable) const;
  Status BetweenSteps(FunctionRef<Status()> access);

  const Program& program_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool in_step_ = false;
  size_t waiting_ = 0;
  bool released_ = false;
  std::map<std::string, Tensor> saved_;
};

}  // namespace greenroom
