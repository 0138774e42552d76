#include "python/binding/bound_session.h"

#include <algorithm>
#include <future>

#include "base/errors.h"
#include "base/function_ref.h"
#include "graph/flow/plan.h"
#include "graph/ir/graph.h"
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

// `start` begins a run with the options that it is given. This returns once the run is done.
RunHandle RunWatchingSignals(FunctionRef<RunHandle(RunOptions)> start, RunOptions options) {
  std::promise<void> last_step;
  const std::future<void> ending = last_step.get_future();
  options.on_step = [&, steps = options.steps.value_or(1)](std::int64_t step, const auto&) {
    if (step + 1 == steps) last_step.set_value();
    return Status();
  };
  RunHandle run = WithoutGil([&] { return start(std::move(options)); });
  // A run that fails reaches no last step.
  const auto ends_soon = [&] {
    return run.done() || ending.wait_for(kSignalInterval) == std::future_status::ready;
  };
  bool interrupted = false;
  while (!interrupted && !WithoutGil(ends_soon)) interrupted = PyErr_CheckSignals() != 0;
  if (!interrupted) {
    WithoutGil([&] { std::ignore = run.Wait(); });
    return run;
  }

  const nb::python_error interruption;
  WithoutGil([&] {
    run.Cancel();
    std::ignore = run.Wait();
  });
  throw nb::python_error(interruption);
}

RunOptions WithTimeout(RunOptions options, std::optional<double> timeout) {
  if (!timeout) return options;
  if (!(*timeout >= 0)) Raise(InvalidArgument("the timeout is {} seconds", *timeout));
  const std::chrono::duration<double> limit(std::min(*timeout, 1e9));
  options.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(limit);
  return options;
}

// `arrays` keeps what the value borrows.
Result<RunValue> ImportValue(nb::handle source, std::vector<Array>& arrays) {
  const auto borrow = [&](nb::handle item) -> Result<Tensor> {
    GR_ASSIGN(arrays.emplace_back(), Import(item));
    if (!arrays.back().on_host()) return InvalidArgument("it must be on the host");
    return arrays.back().tensor;
  };
  if (source.is_none()) return RunValue();
  if (!nb::isinstance<nb::list>(source)) {
    GR_ASSIGN(Tensor tensor, borrow(source));
    return RunValue(std::move(tensor));
  }
  Sequence sequence;
  for (const nb::handle item : nb::tuple(source)) {
    GR_ASSIGN(sequence.emplace_back(), borrow(item));
  }
  return RunValue(std::move(sequence));
}

void CheckCount(size_t given, const std::vector<TensorInfo>& ports, const char* kind) {
  if (given != ports.size())
    Raise(InvalidArgument("the session has {} {}s, and {} were given", ports.size(), kind, given));
}

bool OnDevice(const std::vector<Array>& arrays) {
  return !std::ranges::all_of(arrays, &Array::on_host);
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

// The session checks its type.
Status CheckOutput(const Array& array) {
  if (array.read_only) return InvalidArgument("it is read-only");
  if (!array.on_host() && !array.tensor.IsDense())
    return InvalidArgument("it is on the device, so it must be dense");
  return {};
}

// With no addresses, the tensors have no storage.
std::vector<Tensor> BorrowAll(const std::vector<std::uintptr_t>* addresses,
                              const BoundSession::Types& types,
                              const std::vector<TensorInfo>& ports) {
  if (types) CheckCount(types->size(), ports, "type");
  std::vector<Tensor> tensors;
  tensors.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorType type =
        types ? TensorType{ParseDType((*types)[i].first), (*types)[i].second} : ports[i].type;
    Check(type.Check().In(Quoted(ports[i].name)));
    if (addresses != nullptr && (*addresses)[i] == 0 && ElementCount(type.dims) != 0)
      Raise(InvalidArgument("the address of {} is null", Quoted(ports[i].name)));
    tensors.emplace_back(type.dtype, Layout::Dense(type.dims),
                         addresses != nullptr ? Borrowed(ToPointer((*addresses)[i])) : nullptr);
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
  }
  options.outputs = std::move(outputs);
}

}  // namespace

bool TimeDependsOnValues(const Model& model) {
  return HasFlow(model.graph()) || std::ranges::any_of(model.inputs(), &InputSpec::decides_shapes);
}

BoundSession::BoundSession(Session session, std::string device, PythonKernels python_kernels,
                           bool unpredictable, bool waits_for_ranks)
    : kernels(std::move(python_kernels)),
      session_(DestroyedWithoutGil(std::move(session))),
      device_(std::move(device)),
      memory_(MemoryOf(device_)),
      inputs_(session_->inputs()),
      outputs_(session_->outputs()),
      unpredictable_(unpredictable && session_->is_dynamic()),
      waits_for_ranks_(waits_for_ranks) {}

std::shared_ptr<Session> BoundSession::Get() const {
  if (session_ == nullptr) Raise(Unavailable("the session is closed"));
  return session_;
}

void BoundSession::Close() {
  session_.reset();
  queued_.reset();
}

template <class Input>
std::vector<Input> BoundSession::Execute(std::vector<Input> inputs, RunOptions options) {
  const std::shared_ptr<Session> session = Get();
  const auto steps = static_cast<double>(options.steps.value_or(1));
  const bool sees_signals = OnMainThread();
  if (!sees_signals) options.cancellation = ExitToken();
  // Time may grow with the square of the inputs' size, as attention's does.
  double elements = 1;
  if constexpr (std::is_same_v<Input, Tensor>) {
    for (const Tensor& input : inputs) elements += static_cast<double>(input.size());
  }
  const double growth = std::max(elements / step_elements_, 1.0);
  const bool watches = sees_signals && (unpredictable_ || waits_for_ranks_ || !step_time_ ||
                                        *step_time_ * steps * growth * growth > kLongRun);
  const auto run = [&](auto at_once, auto in_background, auto wait) {
    if (!watches)
      return WithoutGil(
          [&] { return ((*session).*at_once)(std::move(inputs), std::move(options)); });
    const auto start = [&](RunOptions given) {
      return ((*session).*in_background)(std::move(inputs), std::move(given));
    };
    return (RunWatchingSignals(start, std::move(options)).*wait)();
  };

  const Clock::time_point start = Clock::now();
  Result<std::vector<Input>> results = [&] {
    if constexpr (std::is_same_v<Input, Tensor>) {
      return run(&Session::Run, &Session::RunAsync, &RunHandle::Wait);
    } else {
      return run(&Session::RunValues, &Session::RunValuesAsync, &RunHandle::WaitForValues);
    }
  }();
  if (!results.ok()) kernels.Raise(results.status());
  step_elements_ = elements;
  if (steps > 0) step_time_ = (Clock::now() - start) / steps;
  return *std::move(results);
}

void BoundSession::Queue(std::vector<Tensor> inputs, RunOptions options) {
  const std::shared_ptr<Session> session = Get();
  // One run at a time, or each that is ahead of the device would hold an arena.
  const std::optional<RunHandle> earlier = std::exchange(queued_, std::nullopt);
  options.interop.joins_stream = true;
  if (!OnMainThread()) options.cancellation = ExitToken();
  Result<RunHandle> run = WithoutGil([&]() -> Result<RunHandle> {
    if (earlier) GR_TRY(earlier->Wait().status());
    RunHandle started = session->RunAsync(std::move(inputs), std::move(options));
    GR_TRY(started.WaitUntilQueued());
    return started;
  });
  if (!run.ok()) kernels.Raise(run.status());
  queued_ = *std::move(run);
}

std::vector<Array> BoundSession::ImportAll(nb::handle sources, const std::vector<TensorInfo>& ports,
                                           const char* kind) const {
  const nb::tuple items(sources);
  CheckCount(items.size(), ports, kind);
  std::vector<Array> arrays;
  arrays.reserve(ports.size());
  std::optional<bool> on_host;  // Where those are that decide no shapes.
  const auto append = [&](nb::handle item) -> Status {
    GR_ASSIGN(Array array, Import(item));
    if (!array.on_host() && MemoryName(array.device) != MemoryName(memory_))
      return InvalidArgument("it is on {}, and the session on {}", MemoryName(array.device),
                             device_);
    if (&ports == &inputs_ && Get()->decides_shapes(arrays.size())) {
      if (!array.on_host()) return InvalidArgument("it decides shapes, so it must be on the host");
    } else if (std::exchange(on_host, array.on_host()) == !array.on_host()) {
      return InvalidArgument("the {}s must be all on the host or all on the device", kind);
    }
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
    if (const Status status = CheckOutput(buffers[i]); !status.ok())
      Raise(status.In("output " + Quoted(outputs_[i].name)));
  }

  const bool from_device = OnDevice(given);
  if (timeout) {
    std::vector<Tensor> tensors;
    tensors.reserve(given.size());
    // Without storage, what is on the device gives only its type.
    for (const Array& array : given) {
      const Tensor& tensor = array.tensor;
      tensors.push_back(
          array.on_host() ? tensor : Tensor(tensor.dtype(), Layout::Dense(tensor.dims()), nullptr));
    }
    Check(WithoutGil([&, session = Get()] { return session->Prepare(tensors); }));
  }
  RunOptions options = WithTimeout({.steps = steps}, timeout);
  if (!stream) {
    FollowProducers(given, options.interop.stream);
    FollowProducers(buffers, options.interop.stream);
  } else if (memory_.device_type != kDLCPU) {
    options.interop.stream = ToPointer(*stream);
  }
  options.interop.inputs_on_device = from_device;
  const bool returns_outputs = buffers.empty();
  const bool to_device = OnDevice(buffers);
  DeliverTo(TakeTensors(buffers), to_device, options);
  std::vector<Tensor> results = Execute(TakeTensors(given), std::move(options));
  return returns_outputs ? Export(std::move(results)) : nb::list();
}

nb::list BoundSession::RunValues(nb::handle inputs, std::optional<double> timeout) {
  const nb::tuple items(inputs);
  CheckCount(items.size(), inputs_, "input");
  std::vector<Array> arrays;
  std::vector<RunValue> values;
  for (const nb::handle item : items) {
    Result<RunValue> value = ImportValue(item, arrays);
    if (!value.ok()) Raise(value.status().In("input " + Quoted(inputs_[values.size()].name)));
    values.push_back(*std::move(value));
  }
  nb::list results;
  for (RunValue& value : Execute(std::move(values), WithTimeout({}, timeout))) {
    if (auto* const tensor = std::get_if<Tensor>(&value)) results.append(Array{std::move(*tensor)});
    if (auto* const sequence = std::get_if<Sequence>(&value))
      results.append(Export(std::move(*sequence)));
    if (value.index() == 0) results.append(nb::none());
  }
  return results;
}

void BoundSession::Prepare(const Types& types) const {
  const std::vector<Tensor> inputs = BorrowAll(nullptr, types, inputs_);
  Check(WithoutGil([&, session = Get()] { return session->Prepare(inputs); }));
}

nb::list BoundSession::RunRaw(const std::vector<std::uintptr_t>& inputs,
                              const std::optional<std::vector<std::uintptr_t>>& outputs,
                              bool on_device, std::optional<std::uintptr_t> stream,
                              const Types& input_types, const Types& output_types) {
  CheckCount(inputs.size(), inputs_, "input");
  RunOptions options;
  options.interop.inputs_on_device = on_device;
  if (stream && memory_.device_type != kDLCPU) options.interop.stream = ToPointer(*stream);
  if (outputs) {
    CheckCount(outputs->size(), outputs_, "output");
    DeliverTo(BorrowAll(&*outputs, output_types, outputs_), on_device, options);
  }
  std::vector<Tensor> given = BorrowAll(&inputs, input_types, inputs_);
  if (on_device && outputs && options.interop.stream && !waits_for_ranks_) {
    Queue(std::move(given), std::move(options));
    return {};
  }
  std::vector<Tensor> results = Execute(std::move(given), std::move(options));
  return outputs ? nb::list() : Export(std::move(results));
}

}  // namespace greenroom::python
