#include "program/variable_store.h"

#include <cstring>

#include "base/errors.h"
#include "base/fork_witness.h"
#include "base/scratch/scratch_file.h"

namespace greenroom {
namespace {

// Memory that the host computes with. Its kernels may still be queued when the last view goes.
struct Loan {
  std::shared_ptr<std::byte> memory;
  std::shared_ptr<DeviceLease> home;

  ~Loan() { home->device().AwaitHostsWork(); }
};

void Lend(VariableStore::Variable& variable) {
  if (variable.streamed) ScratchFile::Lend(variable.memory.get());
  if (!variable.home->device().info().host_accessible && variable.home->has_devices_memory()) {
    const std::shared_ptr<void> loan(new Loan{variable.memory, variable.home},
                                     DeleteUnlessForked());
    variable.memory = {loan, variable.memory.get()};
  }
  variable.lent = true;
}

}  // namespace

Status CopyAndWait(Device& device, void* to, const void* from, Bytes size,
                   CopyDirection direction) {
  return RunAndWait(device, [&](Stream& stream) { return stream.Copy(to, from, size, direction); });
}

Status CopyAndWait(const DeviceLease& home, void* to, const void* from, Bytes size,
                   CopyDirection direction) {
  if (home.has_devices_memory()) return CopyAndWait(home.device(), to, from, size, direction);
  std::memcpy(to, from, size.count());
  return {};
}

void VariableStore::BeginStep() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_ == 0; });
  in_step_ = true;
}

void VariableStore::EndStep() {
  const std::scoped_lock lock(mutex_);
  in_step_ = false;
  changed_.notify_all();
}

Status VariableStore::BetweenSteps(FunctionRef<Status()> access) {
  std::unique_lock lock(mutex_);
  ++waiting_;
  changed_.wait(lock, [&] { return !in_step_; });
  --waiting_;
  changed_.notify_all();
  return access();
}

Status VariableStore::WithStepsPaused(FunctionRef<Status()> access) {
  GR_TRY(BetweenSteps([&] {
    ++waiting_;
    return Status();
  }));
  Status status = CatchExceptions(access);
  const std::scoped_lock lock(mutex_);
  --waiting_;
  changed_.notify_all();
  return status;
}

std::map<std::string, TensorType> VariableStore::Types() {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, TensorType> types;
  for (const auto& [name, variable] : variables_) types[name] = variable.type;
  return types;
}

std::optional<VariableStore::Variable> VariableStore::Find(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = variables_.find(name);
  return found == variables_.end() ? std::nullopt : std::optional(found->second);
}

void VariableStore::Add(const std::string& name, Variable variable) {
  const std::scoped_lock lock(mutex_);
  if (!variables_.contains(name)) variables_[name] = std::move(variable);
}

Result<const VariableStore::Variable*> VariableStore::FindLocked(const std::string& name) const {
  const auto found = variables_.find(name);
  if (found == variables_.end()) return InvalidArgument("there is no variable {}", Quoted(name));
  return &found->second;
}

Result<Tensor> VariableStore::Download(const Variable& variable) {
  GR_ASSIGN(const Tensor copy, Tensor::Allocate(variable.type));
  GR_TRY(CopyAndWait(*variable.home, copy.data(), variable.memory.get(), variable.type.bytes(),
                     CopyDirection::kDeviceToHost));
  return copy.View(variable.layout).Dense();
}

// The write-back hook takes the same lock before the memory goes.
Result<Tensor> VariableStore::Read(const std::string& name) {
  Tensor value;
  GR_TRY(BetweenSteps([&]() -> Status {
    GR_ASSIGN(const Variable* const variable, FindLocked(name));
    if (variable->memory != nullptr) {
      if (variable->watcher != nullptr)
        GR_TRY(variable->watcher->Before(VariableWatcher::Access::kRead));
      GR_ASSIGN(value, Download(*variable));
    } else if (const auto saved = saved_.find(name); saved != saved_.end()) {
      GR_ASSIGN(value, saved->second.Clone());
    } else {
      return Unavailable("variable {} was lost with its device", Quoted(name));
    }
    return {};
  }));
  return value;
}

Status VariableStore::Write(const std::string& name, const Tensor& value) {
  return BetweenSteps([&]() -> Status {
    GR_ASSIGN(const Variable* const variable, FindLocked(name));
    if (value.type() != variable->type) {
      return InvalidArgument("variable {} is {}, and the new value is {}", Quoted(name),
                             variable->type.ToString(), value.type().ToString());
    }
    if (variable->memory == nullptr)
      return Unavailable("the device of variable {} was released", Quoted(name));
    if (variable->borrowed)
      return InvalidArgument("variable {} is borrowed, and cannot be written", Quoted(name));
    if (variable->watcher != nullptr)
      GR_TRY(variable->watcher->Before(VariableWatcher::Access::kWrite));
    // A copy in any case, because `value` may be a view of the variable.
    GR_ASSIGN(const Tensor staged,
              value.View(value.layout().Transposed(variable->layout.MemoryOrder())).Clone());
    return CopyAndWait(*variable->home, variable->memory.get(), staged.data(),
                       variable->type.bytes(), CopyDirection::kHostToDevice);
  });
}

Result<Tensor> VariableStore::View(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  GR_ASSIGN(const Variable* const variable, FindLocked(name));
  if (variable->memory == nullptr)
    return Unavailable("the device of variable {} was released", Quoted(name));
  if (!variable->lent) Lend(variables_[name]);
  return Tensor(variable->type.dtype, variable->layout, variable->memory);
}

Status VariableStore::Watch(const std::vector<std::string>& names, VariableWatcher& watcher) {
  const std::scoped_lock lock(mutex_);
  for (const std::string& name : names) {
    GR_ASSIGN(const Variable* const variable, FindLocked(name));
    if (variable->watcher != nullptr)
      return InvalidArgument("variable {} is in a cache already", Quoted(name));
  }
  for (const std::string& name : names) variables_[name].watcher = &watcher;
  return {};
}

void VariableStore::Unwatch(const VariableWatcher& watcher) {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, variable] : variables_) {
    if (variable.watcher == &watcher) variable.watcher = nullptr;
  }
}

std::map<std::string, TensorType> VariableStore::TableTypes() {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, TensorType> types;
  for (const auto& [name, variable] : variables_) {
    if (variable.watcher != nullptr) types[name] = variable.watcher->TableType(name);
  }
  return types;
}

Status VariableStore::WithWatcher(const std::string& name,
                                  FunctionRef<Status(VariableWatcher&)> access) {
  return BetweenSteps([&]() -> Status {
    GR_ASSIGN(const Variable* const variable, FindLocked(name));
    if (variable->watcher == nullptr)
      return Unavailable("the cache of variable {} is gone", Quoted(name));
    return access(*variable->watcher);
  });
}

Result<Tensor> VariableStore::ReadRows(const std::string& name, std::int64_t first,
                                       const TensorType& type) {
  GR_ASSIGN(Tensor rows, Tensor::Allocate(type));
  GR_TRY(WithWatcher(name, [&](VariableWatcher& its) { return its.ReadRows(name, first, rows); }));
  return rows;
}

Status VariableStore::WriteRows(const std::string& name, std::int64_t first, const Tensor& rows) {
  return WithWatcher(name, [&](VariableWatcher& its) { return its.WriteRows(name, first, rows); });
}

Status VariableStore::WriteBack() {
  return BetweenSteps([&] {
    Status status;
    for (auto& [name, variable] : variables_) {
      if (variable.memory == nullptr) continue;
      if (variable.watcher != nullptr)
        status.Update(variable.watcher->Before(VariableWatcher::Access::kRelease));
      if (const Result<Tensor> value = Download(variable); value.ok()) {
        saved_[name] = *value;
      } else {
        status.Update(value.status());
      }
      variable.memory = nullptr;
    }
    return status;
  });
}

}  // namespace greenroom
