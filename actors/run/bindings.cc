#include "actors/run/bindings.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/ir/op_context.h"
#include "graph/tensor/copy_elements.h"

namespace greenroom {
namespace {

// From the first byte of a tensor that is not empty up to one past its last.
std::pair<std::intptr_t, std::intptr_t> Extent(const Tensor& tensor) {
  const auto element = static_cast<std::intptr_t>(SizeOf(tensor.dtype()));
  auto begin = reinterpret_cast<std::intptr_t>(tensor.data());
  std::intptr_t end = begin + element;
  const Layout& layout = tensor.layout();
  for (size_t axis = 0; axis < layout.rank(); ++axis)
    (layout.strides[axis] < 0 ? begin : end) +=
        (layout.dims[axis] - 1) * layout.strides[axis] * element;
  return {begin, end};
}

bool Overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const auto [a_begin, a_end] = Extent(a);
  const auto [b_begin, b_end] = Extent(b);
  return a_begin < b_end && b_begin < a_end;
}

bool IsDonated(const Program& program, size_t input) {
  return program.slots[program.inputs[input].address.slot].donated;
}

Status CheckTensors(std::string_view kind, const std::vector<Program::Port>& ports,
                    const std::vector<TensorType>& types, const std::vector<Tensor>& tensors) {
  if (tensors.size() != ports.size()) {
    std::vector<std::string> names;
    names.reserve(ports.size());
    for (const Program::Port& port : ports) names.push_back(Quoted(port.name));
    return InvalidArgument("the session {} {} {}s ({}), and {} were given",
                           kind == "input" ? "takes" : "has", names.size(), kind, Join(names),
                           tensors.size());
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = ports[i].name;
    const TensorType& type = types[i];
    if (tensors[i].dtype() != type.dtype || tensors[i].dims() != type.dims) {
      return InvalidArgument("{} {} is {}, and the model expects {}", kind, Quoted(name),
                             tensors[i].type().ToString(), type.ToString());
    }
    if (tensors[i].data() == nullptr && tensors[i].size() > 0)
      return InvalidArgument("{} {} has no storage", kind, Quoted(name));
  }
  return {};
}

struct Stretch {
  std::intptr_t begin;
  std::intptr_t end;
  size_t index;

  friend auto operator<=>(const Stretch&, const Stretch&) = default;
};

// The stretches of those of `tensors` that are dense in some order, and so own every byte of
// theirs, ascending.
std::vector<Stretch> DenseStretches(const std::vector<Tensor>& tensors) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() == 0 || !tensors[i].layout().IsDenseInSomeOrder()) continue;
    const auto [begin, end] = Extent(tensors[i]);
    stretches.push_back({begin, end, i});
  }
  std::ranges::sort(stretches);
  return stretches;
}

}  // namespace

Status ConformInputs(const Program& program, const Sizes& sizes, std::vector<Tensor>& inputs) {
  GR_TRY(CheckTensors("input", program.inputs, sizes.inputs, inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto overlaps = [&](const Tensor& other) {
      return &other != &inputs[i] && Overlap(other, inputs[i]);
    };
    if (!inputs[i].IsDense() || (IsDonated(program, i) && std::ranges::any_of(inputs, overlaps))) {
      GR_ASSIGN(inputs[i], inputs[i].Clone());
    }
  }
  return {};
}

Status CheckBuffersApart(const std::vector<Tensor>& buffers,
                         FunctionRef<std::string(size_t output)> name_of) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].dtype() == DType::kString)
      return InvalidArgument("output {} holds strings, which go into no buffer", name_of(i));
    const Layout& layout = buffers[i].layout();
    for (size_t axis = 0; axis < layout.rank() && buffers[i].size() > 0; ++axis) {
      if (layout.dims[axis] > 1 && layout.strides[axis] == 0)
        return InvalidArgument("the buffer for output {} repeats elements", name_of(i));
    }
  }
  const std::vector<Stretch> stretches = DenseStretches(buffers);
  for (size_t i = 1; i < stretches.size(); ++i) {
    if (stretches[i].begin >= stretches[i - 1].end) continue;
    return InvalidArgument("the buffers for the outputs {} and {} overlap",
                           name_of(stretches[i - 1].index), name_of(stretches[i].index));
  }
  return {};
}

Status CheckBindings(const Program& program, const Sizes& sizes, Run& run) {
  for (size_t i = 0; run.queue == nullptr && run.options.steps > 1 && i < program.inputs.size();
       ++i) {
    if (IsDonated(program, i)) {
      return InvalidArgument("input {} is donated, so it cannot serve several steps",
                             Quoted(program.inputs[i].name));
    }
  }
  const std::vector<Tensor>& outputs = run.options.outputs;
  if (outputs.empty()) return {};
  const std::vector<void*>& on_device = run.options.interop.outputs;
  if (!on_device.empty() && program.resizing == nullptr &&
      !std::ranges::equal(outputs, on_device, {}, &Tensor::data<>))
    return InvalidArgument("the run has output buffers both on the host and on the device");
  GR_TRY(CheckTensors("output", program.outputs, sizes.outputs, outputs));
  if (!on_device.empty()) {
    run.options.outputs.clear();
    return {};
  }
  return CheckBuffersApart(outputs, [&](size_t i) { return Quoted(program.outputs[i].name); });
}

bool UsesInterop(const DeviceInterop& interop) {
  return interop.stream || interop.ready_event != nullptr || interop.inputs_on_device ||
         !interop.outputs.empty() || interop.completion_event != nullptr || interop.joins_stream;
}

Status Deliver(const std::vector<Tensor>& outputs, const std::vector<Tensor>& buffers) {
  GR_REQUIRE(buffers.size() == outputs.size(), "the session has {} outputs, and {} were given",
             outputs.size(), buffers.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    GR_REQUIRE(buffers[i].type() == outputs[i].type(), "output {} is {}, and its buffer is {}", i,
               outputs[i].type().ToString(), buffers[i].type().ToString());
    GR_REQUIRE(buffers[i].data() != nullptr || buffers[i].size() == 0, "output {} has no storage",
               i);
  }
  GR_TRY(CheckBuffersApart(buffers, [](size_t i) { return std::to_string(i); }));
  for (size_t i = 0; i < outputs.size(); ++i) CopyElements(buffers[i], outputs[i]);
  return {};
}

std::vector<bool> DirectOutputs(const Program& program, const Run& run) {
  std::vector<bool> direct(run.options.outputs.size());
  if (direct.empty()) return direct;
  const std::vector<Stretch> inputs =
      run.options.interop.inputs_on_device ? std::vector<Stretch>() : DenseStretches(run.inputs);
  auto next = inputs.begin();
  std::intptr_t covered = 0;  // The end of the inputs that begin before the output ends.
  for (const auto& [begin, end, i] : DenseStretches(run.options.outputs)) {
    for (; next != inputs.end() && next->begin < end; ++next)
      covered = std::max(covered, next->end);
    direct[i] = covered <= begin && run.options.outputs[i].IsDense() &&
                program.slots[program.outputs[i].address.slot].kind == Slot::Kind::kOutput;
  }
  return direct;
}

}  // namespace greenroom
