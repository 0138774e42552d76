#include "python/binding/bound_session.h"

#include <algorithm>
#include <future>

#include "base/errors.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

using Clock = std::chrono::steady_clock;

// Only the main thread can see a signal, and it cannot look while it runs kernels. So it leaves a
// run that may last longer than this to the engine's threads, which costs two wake-ups.
constexpr std::chrono::milliseconds kLongRun(100);
constexpr std::chrono::milliseconds kSignalInterval(20);

void* ToPointer(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Result<std::vector<Tensor>> RunWatchingSignals(Session& session, std::vector<Tensor> inputs,
                                               RunOptions options) {
  std::promise<void> last_step;
  const std::future<void> ending = last_step.get_future();
  options.on_step = [&, steps = options.steps.value_or(1)](std::int64_t step, const auto&) {
    if (step + 1 == steps) last_step.set_value();
    return Status();
  };
  const RunHandle run =
      WithoutGil([&] { return session.RunAsync(std::move(inputs), std::move(options)); });
  // A run that fails reaches no last step.
  const auto ends_soon = [&] {
    return run.done() || ending.wait_for(kSignalInterval) == std::future_status::ready;
  };
  bool interrupted = false;
  while (!interrupted && !WithoutGil(ends_soon)) interrupted = PyErr_CheckSignals() != 0;
  if (!interrupted) return WithoutGil([&] { return run.Wait(); });

  const nb::python_error interruption;
  WithoutGil([&] {
    run.Cancel();
    std::ignore = run.Wait();
  });
  throw nb::python_error(interruption);
}

void CheckCount(size_t given, const std::vector<TensorInfo>& ports, const char* kind) {
  if (given != ports.size())
    Raise(InvalidArgument("the session has {} {}s, and {} were given", ports.size(), kind, given));
}

bool OnDevice(const std::vector<Array>& arrays) {
  return !arrays.empty() && !arrays.front().on_host();
}

// The step can wait for one stream, which must order it with the producers of all its tensors.
void FollowProducers(const std::vector<Array>& arrays, std::optional<void*>& stream) {
  for (const Array& array : arrays) {
    if (!array.stream) continue;
    if (stream && stream != array.stream)
      Raise(InvalidArgument("the tensors come from different CUDA streams; pass `stream`"));
    stream = array.stream;
  }
}

Status CheckOutput(const Array& array, const TensorType& type) {
  if (array.read_only) return InvalidArgument("it is read-only");
  if (array.tensor.type() != type)
    return InvalidArgument("it is {}, not {}", array.tensor.type().ToString(), type.ToString());
  if (!array.on_host() && !array.tensor.IsDense())
    return InvalidArgument("it is on the device, so it must be dense");
  return {};
}

std::vector<Tensor> BorrowAll(const std::vector<std::uintptr_t>& addresses,
                              const std::vector<TensorInfo>& ports) {
  std::vector<Tensor> tensors;
  tensors.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorType& type = ports[i].type;
    if (addresses[i] == 0 && ElementCount(type.dims) != 0)
      Raise(InvalidArgument("the address of {} is null", Quoted(ports[i].name)));
    tensors.emplace_back(type.dtype, Layout::Dense(type.dims), Borrowed(ToPointer(addresses[i])));
  }
  return tensors;
}

std::vector<Tensor> TakeTensors(std::vector<Array>& arrays) {
  std::vector<Tensor> tensors;
  tensors.reserve(arrays.size());
  for (Array& array : arrays) tensors.push_back(std::move(array.tensor));
  return tensors;
}

void DeliverTo(std::vector<Tensor> outputs, bool on_device, RunOptions& options) {
  if (on_device) {
    for (const Tensor& output : outputs) options.interop.outputs.push_back(output.data());
  } else {
    options.outputs = std::move(outputs);
  }
}

}  // namespace

BoundSession::BoundSession(Session session, std::string device, PythonKernels python_kernels)
    : kernels(std::move(python_kernels)),
      session_(DestroyedWithoutGil(std::move(session))),
      device_(std::move(device)),
      memory_(MemoryOf(device_)),
      inputs_(session_->inputs()),
      outputs_(session_->outputs()) {}

std::shared_ptr<Session> BoundSession::Get() const {
  if (session_ == nullptr) Raise(Unavailable("the session is closed"));
  return session_;
}

void BoundSession::Close() { session_.reset(); }

std::vector<Array> BoundSession::ImportAll(nb::handle sources, const std::vector<TensorInfo>& ports,
                                           const char* kind) const {
  const nb::tuple items(sources);
  CheckCount(items.size(), ports, kind);
  std::vector<Array> arrays;
  arrays.reserve(ports.size());
  const auto append = [&](nb::handle item) -> Status {
    GR_ASSIGN(Array array, Import(item));
    if (!array.on_host() && MemoryName(array.device) != MemoryName(memory_))
      return InvalidArgument("it is on {}, and the session on {}", MemoryName(array.device),
                             device_);
    if (!arrays.empty() && array.on_host() != arrays.front().on_host())
      return InvalidArgument("the {}s must be all on the host or all on the device", kind);
    arrays.push_back(std::move(array));
    return {};
  };
  for (const nb::handle item : items) {
    if (const Status status = append(item); !status.ok())
      Raise(status.In(Format("{} {}", kind, Quoted(ports[arrays.size()].name))));
  }
  return arrays;
}

nb::list BoundSession::Run(nb::handle inputs, nb::handle outputs,
                           std::optional<std::uintptr_t> stream, std::int64_t steps,
                           std::optional<double> timeout) {
  std::vector<Array> given = ImportAll(inputs, inputs_, "input");
  std::vector<Array> buffers;
  if (!outputs.is_none()) buffers = ImportAll(outputs, outputs_, "output");
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (const Status status = CheckOutput(buffers[i], outputs_[i].type); !status.ok())
      Raise(status.In("output " + Quoted(outputs_[i].name)));
  }

  RunOptions options{.steps = steps};
  if (timeout) {
    if (!(*timeout >= 0)) Raise(InvalidArgument("the timeout is {} seconds", *timeout));
    const std::chrono::duration<double> limit(std::min(*timeout, 1e9));
    options.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(limit);
  }
  if (!stream) {
    FollowProducers(given, options.interop.stream);
    FollowProducers(buffers, options.interop.stream);
  } else if (memory_.device_type != kDLCPU) {
    options.interop.stream = ToPointer(*stream);
  }
  options.interop.inputs_on_device = OnDevice(given);
  DeliverTo(TakeTensors(buffers), OnDevice(buffers), options);
  return Execute(TakeTensors(given), std::move(options));
}

nb::list BoundSession::RunRaw(const std::vector<std::uintptr_t>& inputs,
                              const std::optional<std::vector<std::uintptr_t>>& outputs,
                              bool on_device, std::optional<std::uintptr_t> stream) {
  CheckCount(inputs.size(), inputs_, "input");
  RunOptions options;
  options.interop.inputs_on_device = on_device;
  if (stream && memory_.device_type != kDLCPU) options.interop.stream = ToPointer(*stream);
  if (outputs) {
    CheckCount(outputs->size(), outputs_, "output");
    DeliverTo(BorrowAll(*outputs, outputs_), on_device, options);
  }
  return Execute(BorrowAll(inputs, inputs_), std::move(options));
}

nb::list BoundSession::Execute(std::vector<Tensor> inputs, RunOptions options) {
  const std::shared_ptr<Session> session = Get();
  const auto steps = static_cast<double>(options.steps.value_or(1));
  const bool returns_outputs = options.outputs.empty();
  const bool sees_signals = OnMainThread();
  if (!sees_signals) options.cancellation = ExitToken();

  const Clock::time_point start = Clock::now();
  Result<std::vector<Tensor>> results =
      sees_signals && (!step_time_ || *step_time_ * steps > kLongRun)
          ? RunWatchingSignals(*session, std::move(inputs), std::move(options))
          : WithoutGil([&] { return session->Run(std::move(inputs), std::move(options)); });
  if (!results.ok()) kernels.Raise(results.status());
  if (steps > 0) step_time_ = (Clock::now() - start) / steps;
  return returns_outputs ? Export(*std::move(results)) : nb::list();
}

}  // namespace greenroom::python
