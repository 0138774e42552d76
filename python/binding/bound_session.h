#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "python/binding/array.h"
#include "python/binding/graph_binding.h"
#include "python/binding/python_kernels.h"
#include "session/session.h"

namespace greenroom::python {

// Whether one run's time says nothing of the next's, even on inputs of the same shapes.
bool TimeDependsOnValues(const Model& model);

// Python's `Session`. Any thread that holds the GIL may call it; runs release the GIL.
class BoundSession {
 public:
  // Names of element types, with shapes. Nothing stands for the fixed types of the ports.
  using Types = std::optional<std::vector<std::pair<std::string, Dims>>>;

  BoundSession(Session session, std::string device, PythonKernels python_kernels,
               bool unpredictable, bool waits_for_ranks);

  const std::string& device() const { return device_; }
  // Raises after Close. Keep the pointer for as long as the GIL is released.
  std::shared_ptr<Session> Get() const;
  void Close();

  nb::list Run(nb::handle inputs, nb::handle outputs, std::optional<std::uintptr_t> stream,
               std::int64_t steps, std::optional<double> timeout);
  // Each input and result is a tensor on the host, a list of them, or None.
  nb::list RunValues(nb::handle inputs, std::optional<double> timeout);
  nb::list RunRaw(const std::vector<std::uintptr_t>& inputs,
                  const std::optional<std::vector<std::uintptr_t>>& outputs, bool on_device,
                  std::optional<std::uintptr_t> stream, const Types& input_types,
                  const Types& output_types);
  void Prepare(const Types& types) const;

  PythonKernels kernels;

 private:
  std::vector<Array> ImportAll(nb::handle sources, const std::vector<TensorInfo>& ports,
                               const char* kind) const;
  // Returns once the run is queued, and the caller's stream waits for it.
  void Queue(std::vector<Tensor> inputs, RunOptions options);
  template <class Input>
  std::vector<Input> Execute(std::vector<Input> inputs, RunOptions options);

  std::shared_ptr<Session> session_;
  std::string device_;
  DLDevice memory_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  bool unpredictable_;
  bool waits_for_ranks_;  // Any step may then take as long as another rank stalls.
  // Of the last run that succeeded.
  std::optional<std::chrono::duration<double>> step_time_;
  double step_elements_ = 1;
  std::optional<RunHandle> queued_;  // The last run that was left to the device.
};

}  // namespace greenroom::python
