#include <algorithm>

#include "session/c/boundary.h"

struct GrRun {
  greenroom::RunHandle handle;
  size_t output_count;  // That it gives as tensors.
};

namespace greenroom::c {
namespace {

struct Request {
  std::vector<Tensor> inputs;
  RunOptions options;
  size_t output_count = 0;
};

// Returns whether they are on the session's accelerator.
Result<bool> BorrowAll(const GrSession& session, const DLTensor* items, size_t count,
                       std::string_view name, std::vector<Tensor>& tensors) {
  GR_ASSIGN(const auto all, Array(items, count, name));
  const bool on_device = !all.empty() && !OnHost(all.front());
  tensors.reserve(count);
  for (const DLTensor& item : all) {
    const bool there = on_device ? item.device.device_type == session.device.device_type &&
                                       item.device.device_id == session.device.device_id
                                 : OnHost(item);
    if (!there)
      return InvalidArgument("the {} must all be on the host, or on the session's device", name);
    Result<Tensor> tensor = Borrow(item);
    if (!tensor.ok()) return tensor.status().In(Format("{}[{}]", name, tensors.size()));
    tensors.push_back(*std::move(tensor));
  }
  return on_device;
}

Result<Request> ReadRequest(const GrSession* session, const DLTensor* inputs, size_t input_count,
                            const GrRunOptions* from) {
  GR_NOT_NULL(session);
  GR_ASSIGN(const GrRunOptions given, ReadStruct(from, "GrRunOptions"));
  Request request;
  RunOptions& options = request.options;
  if (given.steps != 0) options.steps = given.steps;
  constexpr std::uint64_t kCenturyNs = std::uint64_t{100} * 365 * 24 * 3600 * 1'000'000'000;
  if (given.timeout_ns != 0 && given.timeout_ns < kCenturyNs)
    options.deadline =
        std::chrono::steady_clock::now() + std::chrono::nanoseconds(given.timeout_ns);
  if (given.after_stream != nullptr) options.interop.stream = *given.after_stream;

  GR_ASSIGN(options.interop.inputs_on_device,
            BorrowAll(*session, inputs, input_count, "inputs", request.inputs));
  const std::vector<TensorInfo>& taken = session->ports[GR_INPUTS].infos;
  for (size_t i = 0; options.interop.inputs_on_device && i < taken.size(); ++i) {
    if (session->session.decides_shapes(i)) {
      return InvalidArgument("input {} decides shapes, so it must be on the host",
                             Quoted(taken[i].name));
    }
  }
  GR_ASSIGN(const bool outputs_on_device, BorrowAll(*session, given.outputs, given.output_count,
                                                    "output buffers", options.outputs));
  const std::vector<TensorInfo>& ports = session->ports[GR_OUTPUTS].infos;
  if (options.outputs.empty()) request.output_count = ports.size();
  if (outputs_on_device) {
    for (const Tensor& buffer : options.outputs) options.interop.outputs.push_back(buffer.data());
  }
  return request;
}

Status CheckRoom(size_t room, size_t count) {
  if (room == count) return {};
  return InvalidArgument("the run gives {} tensors, and output_count is {}", count, room);
}

Status Give(Result<std::vector<Tensor>> tensors, std::span<DLManagedTensorVersioned*> results) {
  GR_TRY(tensors.status());
  std::vector<Exported> exported;
  exported.reserve(results.size());
  if (std::ranges::count(*tensors, DType::kString, &Tensor::dtype) > 0)
    return Unsupported("an output holds strings, which DLPack cannot");
  for (size_t i = 0; i < results.size(); ++i) exported.push_back(Export(std::move((*tensors)[i])));
  for (size_t i = 0; i < results.size(); ++i) results[i] = exported[i].release();
  return {};
}

}  // namespace

extern "C" {

GrStatus* GrSessionRun(GrSession* session, const DLTensor* inputs, size_t input_count,
                       const GrRunOptions* options, DLManagedTensorVersioned** outputs,
                       size_t output_count) {
  return Call([&]() -> Status {
    GR_ASSIGN(const auto results, Cleared(outputs, output_count, "outputs"));
    GR_ASSIGN(Request request, ReadRequest(session, inputs, input_count, options));
    GR_TRY(CheckRoom(output_count, request.output_count));
    return Give(session->session.Run(std::move(request.inputs), std::move(request.options)),
                results);
  });
}

GrStatus* GrSessionStart(GrSession* session, const DLTensor* inputs, size_t input_count,
                         const GrRunOptions* options, GrRun** run) {
  return Call([&]() -> Status {
    GR_CLEAR(run);
    GR_ASSIGN(Request request, ReadRequest(session, inputs, input_count, options));
    GR_TRY(session->witness.Check());
    *run =
        new GrRun{session->session.RunAsync(std::move(request.inputs), std::move(request.options)),
                  request.output_count};
    return {};
  });
}

GrStatus* GrRunWait(GrRun* run, DLManagedTensorVersioned** outputs, size_t output_count) {
  return Call([&]() -> Status {
    GR_ASSIGN(const auto results, Cleared(outputs, output_count, "outputs"));
    GR_NOT_NULL(run);
    Result<std::vector<Tensor>> tensors = run->handle.Wait();
    GR_TRY(tensors.status());
    GR_TRY(CheckRoom(output_count, run->output_count));
    return Give(std::move(tensors), results);
  });
}

GrStatus* GrRunPoll(const GrRun* run, int32_t* done) {
  return Call([&]() -> Status {
    GR_CLEAR(done);
    GR_NOT_NULL(run);
    *done = run->handle.done() ? 1 : 0;
    return {};
  });
}

GrStatus* GrRunCancel(GrRun* run) {
  return Call([&]() -> Status {
    GR_NOT_NULL(run);
    run->handle.Cancel();
    return {};
  });
}

void GrRunFree(GrRun* run) {
  if (run == nullptr) return;
  GrStatusFree(GrRunCancel(run));
  GrStatusFree(Call([&] { return run->handle.Wait().status(); }));
  delete run;
}

}  // extern "C"
}  // namespace greenroom::c
