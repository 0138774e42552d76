#include "actors/variable_store.h"

#include <algorithm>

#include "base/errors.h"

namespace greenroom {

Status CopyAndWait(Device& device, void* to, const void* from, Bytes size,
                   CopyDirection direction) {
  GR_ASSIGN(const std::unique_ptr<Stream> stream, device.CreateStream());
  Status status = stream->Copy(to, from, size, direction);
  status.Update(Synchronize(*stream));
  return status;
}

void VariableStore::BeginStep() {
  if (program_.variables.empty()) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_ == 0; });
  in_step_ = true;
}

void VariableStore::EndStep() {
  if (program_.variables.empty()) return;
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

Result<const Program::Port*> VariableStore::Find(const std::string& name) const {
  const auto found = std::ranges::find(program_.variables, name, &Program::Port::name);
  if (found == program_.variables.end())
    return InvalidArgument("there is no variable {}", Quoted(name));
  return &*found;
}

std::byte* VariableStore::AddressOf(const Program::Port& variable) const {
  return program_.slots[variable.address.slot].base + variable.address.offset;
}

Result<Tensor> VariableStore::Download(const Program::Port& variable) const {
  GR_ASSIGN(Tensor copy, Tensor::Allocate(variable.type));
  GR_TRY(CopyAndWait(program_.devices.front()->device(), copy.data(), AddressOf(variable),
                     variable.type.bytes(), CopyDirection::kDeviceToHost));
  return copy;
}

// The write-back hook takes the same lock before the memory goes.
Result<Tensor> VariableStore::Read(const std::string& name) {
  GR_ASSIGN(const Program::Port* const variable, Find(name));
  Tensor value;
  GR_TRY(BetweenSteps([&]() -> Status {
    if (!released_) {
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
  GR_ASSIGN(const Program::Port* const variable, Find(name));
  if (value.type() != variable->type) {
    return InvalidArgument("variable {} is {}, and the new value is {}", Quoted(name),
                           variable->type.ToString(), value.type().ToString());
  }
  GR_ASSIGN(const Tensor dense, value.Dense());
  return BetweenSteps([&] {
    if (released_) return Unavailable("the device of variable {} was released", Quoted(name));
    return CopyAndWait(program_.devices.front()->device(), AddressOf(*variable), dense.data(),
                       variable->type.bytes(), CopyDirection::kHostToDevice);
  });
}

Status VariableStore::WriteBack() {
  return BetweenSteps([&]() -> Status {
    released_ = true;
    for (const Program::Port& variable : program_.variables) {
      GR_ASSIGN(saved_[variable.name], Download(variable));
    }
    return {};
  });
}

}  // namespace greenroom
