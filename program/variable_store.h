#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "device/device_lease.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Copies `size` bytes between the host and a device's memory, and waits for the copy.
Status CopyAndWait(Device& device, void* to, const void* from, Bytes size, CopyDirection direction);

// The same for the memory of `home`, which the host may be able to reach by itself.
Status CopyAndWait(const DeviceLease& home, void* to, const void* from, Bytes size,
                   CopyDirection direction);

// Keeps some variables in step with larger tables, of whose rows they hold a few.
class VariableWatcher {
 public:
  enum class Access : std::uint8_t { kRead, kWrite, kRelease };

  virtual ~VariableWatcher() = default;
  // Called between two steps, when the host is about to reach one of them. An error stops a read or
  // a write.
  virtual Status Before(Access access) = 0;

  // The table behind the variable `name`. `rows` is dense, and stands for those from `first` on.
  // The last two are called between two steps.
  virtual TensorType TableType(const std::string& name) const = 0;
  virtual Status ReadRows(const std::string& name, std::int64_t first, const Tensor& rows) = 0;
  virtual Status WriteRows(const std::string& name, std::int64_t first, const Tensor& rows) = 0;
};

// A session's variables, and the host's access to them, which falls between two steps. Thread-safe.
class VariableStore {
 public:
  struct Variable {
    TensorType type;
    Layout layout;                      // Dense in some order.
    std::shared_ptr<std::byte> memory;  // Null once the device was released.
    std::shared_ptr<DeviceLease> home;  // Whose memory that is: the device's, or its swap store's.
    bool streamed = false;
    bool borrowed = false;  // It is streamed from the host's own mapping of a file.
    VariableWatcher* watcher = nullptr;
    bool lent = false;  // The host has had a view of it.
  };

  explicit VariableStore(std::shared_ptr<DeviceLease> device) : device_(std::move(device)) {}

  const DeviceLease& device() const { return *device_; }
  std::optional<Variable> Find(const std::string& name);
  void Add(const std::string& name, Variable variable);

  // By name.
  std::map<std::string, TensorType> Types();

  // The actors bracket each step that uses variables with these. BeginStep waits for the host's
  // access to end.
  void BeginStep();
  void EndStep();

  // Reading still works after the device was released.
  Result<Tensor> Read(const std::string& name);
  Status Write(const std::string& name, const Tensor& value);
  Result<Tensor> View(const std::string& name);

  // Refuses a variable that has a watcher already.
  Status Watch(const std::vector<std::string>& names, VariableWatcher& watcher);
  void Unwatch(const VariableWatcher& watcher);
  // These reach the tables behind the variables that have a watcher.
  std::map<std::string, TensorType> TableTypes();
  Result<Tensor> ReadRows(const std::string& name, std::int64_t first, const TensorType& type);
  Status WriteRows(const std::string& name, std::int64_t first, const Tensor& rows);

  // `access` must call nothing else of this store.
  Status BetweenSteps(FunctionRef<Status()> access);

  // No step begins until `access`, which may read and write any number of variables, returns.
  Status WithStepsPaused(FunctionRef<Status()> access);

  // Saves every variable on the host and lets go of its memory. For a lease's write-back hook.
  Status WriteBack();

 private:
  Result<const Variable*> FindLocked(const std::string& name) const;
  Status WithWatcher(const std::string& name, FunctionRef<Status(VariableWatcher&)> access);
  static Result<Tensor> Download(const Variable& variable);

  const std::shared_ptr<DeviceLease> device_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool in_step_ = false;
  size_t waiting_ = 0;
  std::map<std::string, Variable> variables_;
  std::map<std::string, Tensor> saved_;
};

}  // namespace greenroom
