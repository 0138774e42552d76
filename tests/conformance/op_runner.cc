#include "tests/conformance/op_runner.h"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

#include "base/text.h"
#include "graph/tensor/strided_copy.h"
#include "tests/conformance/device_buffer.h"
#include "tests/conformance/op_operands.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

// It keeps the alignment of the block.
constexpr size_t kGuardBytes = 512;
// A NaN in every float type, so that a stray read or a missing write spoils the result.
constexpr std::byte kPoison{0xff};

// Poisoned bytes on the device, with a guard on either side. The guards of an input are poison too;
// any others are patterned, so that they also show a NaN written over them.
class GuardedBuffer {
 public:
  enum class Use : std::uint8_t { kRead, kWritten };

  GuardedBuffer(const Device& device, Stream& stream, size_t size, Use use)
      : stream_(stream),
        image_(size + 2 * kGuardBytes, kPoison),
        buffer_(device, Bytes(image_.size())) {
    if (use == Use::kRead) return;
    const HostBytes pattern = Pattern(Bytes(kGuardBytes), size);
    std::ranges::copy(pattern, image_.begin());
    std::ranges::copy(pattern, image_.end() - kGuardBytes);
  }

  std::byte* on_host() { return image_.data() + kGuardBytes; }
  std::byte* on_device() const { return buffer_.data() + kGuardBytes; }
  void Upload() { Write(stream_, buffer_.data(), image_); }

  bool Unchanged() const { return Download() == image_; }

  // What lies between the guards now.
  HostBytes CheckGuards() const {
    const HostBytes now = Download();
    CHECK(std::equal(now.begin(), now.begin() + kGuardBytes, image_.begin()));
    CHECK(std::equal(now.end() - kGuardBytes, now.end(), image_.end() - kGuardBytes));
    return {now.begin() + kGuardBytes, now.end() - kGuardBytes};
  }

 private:
  HostBytes Download() const { return Read(stream_, buffer_.data(), Bytes(image_.size())); }

  Stream& stream_;
  HostBytes image_;
  DeviceBuffer buffer_;
};

struct OneNodeGraph {
  explicit OneNodeGraph(const OpCase& op)
      : node{.name = "op",
             .op = std::string(op.op),
             .attributes = op.attributes,
             .expression = op.expression,
             .in_place = op.in_place} {
    for (const TensorType& output : op.outputs()) {
      node.outputs.push_back(graph.AddComputed("output", output));
    }
    for (const std::optional<Tensor>& input : op.inputs) {
      node.inputs.push_back(input ? graph.AddComputed("input", input->type()) : ValueId());
      layouts.push_back(input ? Layout{input->dims(), input->layout().strides} : Layout());
    }
  }

  Graph graph;
  Node node;
  std::vector<Layout> layouts;
};

// Puts `tensor` in a new buffer as the kernel wants it, and returns its first element's address.
void* Place(const Device& device, Stream& stream, const Tensor& tensor, const Layout& wanted,
            std::deque<GuardedBuffer>& buffers) {
  const bool as_given = wanted.SameStrides(tensor.layout());
  if (!as_given) REQUIRE((wanted.dims == tensor.dims() && wanted.IsDenseInSomeOrder()));
  const Layout& layout = as_given ? tensor.layout() : wanted;
  const size_t element = SizeOf(tensor.dtype());
  GuardedBuffer& buffer = buffers.emplace_back(device, stream, ElementsSpanned(layout) * element,
                                               GuardedBuffer::Use::kRead);
  StridedCopy({tensor.dims(), tensor.layout().strides}, layout, element)
      .Run(tensor.data(), buffer.on_host());
  buffer.Upload();
  return buffer.on_device() + layout.offset * element;
}

}  // namespace

std::vector<TensorType> OpCase::outputs() const {
  std::vector<TensorType> all = more_outputs;
  all.insert(all.begin(), output);
  return all;
}

std::string OpCase::ToString() const {
  std::vector<std::string> parts;
  for (const std::optional<Tensor>& input : inputs) {
    parts.push_back(input ? Format("{} with strides {} from {}", input->type().ToString(),
                                   greenroom::ToString(input->layout().strides),
                                   input->layout().offset)
                          : "none");
  }
  for (const auto& [key, value] : attributes) {
    if (const auto* const number = std::get_if<std::int64_t>(&value))
      parts.push_back(Format("{} {}", key, *number));
    if (const auto* const list = std::get_if<Dims>(&value)) {
      parts.push_back(Format("{} {}", key, greenroom::ToString(*list)));
    }
  }
  return Format("{} {}({}) to {}", op, expression.ToString(), Join(parts), output.ToString());
}

bool Supports(const Device& device, const OpCase& op) {
  const OneNodeGraph one(op);
  return device.Supports(one.graph, one.node);
}

bool CanReuse(const OpCase& op, const KernelPlan& plan, const Reuse& reuse) {
  const Layout& input = plan.inputs.at(reuse.input);
  const Layout& output = plan.outputs.at(reuse.output);
  return input.dims == output.dims && input.SameStrides(output) &&
         SizeOf(op.inputs[reuse.input]->dtype()) == SizeOf(op.outputs()[reuse.output].dtype);
}

OpOutcome RunGuarded(Device& device, Stream& stream, const OpCase& op, std::optional<Reuse> reuse) {
  const OneNodeGraph one(op);
  const BuiltKernel built = test::Ok(device.BuildKernel({one.graph, one.node, one.layouts}));
  const KernelPlan& plan = built.plan;
  const std::vector<TensorType> types = op.outputs();
  REQUIRE(plan.inputs.size() == op.inputs.size());
  REQUIRE(plan.outputs.size() == types.size());
  CHECK(plan.nanoseconds > 0);

  std::deque<GuardedBuffer> buffers;
  std::vector<const GuardedBuffer*> read(op.inputs.size());
  std::vector<void*> inputs(op.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!op.inputs[i]) continue;
    inputs[i] = Place(device, stream, *op.inputs[i], plan.inputs[i], buffers);
    read[i] = &buffers.back();
  }
  std::vector<const GuardedBuffer*> written;
  std::vector<void*> outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    REQUIRE((plan.outputs[i].dims == types[i].dims && plan.outputs[i].IsDenseInSomeOrder()));
    if (i < op.in_place || (reuse && reuse->output == i)) {
      const size_t input = i < op.in_place ? i : reuse->input;
      REQUIRE(plan.inputs[input].SameStrides(plan.outputs[i]));
      written.push_back(std::exchange(read[input], nullptr));
      outputs.push_back(inputs[input]);
      continue;
    }
    const size_t size = types[i].bytes().count();
    GuardedBuffer& fresh = buffers.emplace_back(device, stream, size, GuardedBuffer::Use::kWritten);
    if (std::ranges::count(plan.accumulators, i) > 0)
      std::fill_n(fresh.on_host(), size, std::byte{0});
    fresh.Upload();
    written.push_back(&fresh);
    outputs.push_back(fresh.on_device());
  }
  GuardedBuffer workspace(device, stream, plan.workspace.count(), GuardedBuffer::Use::kWritten);
  workspace.Upload();

  Status status = stream.Launch("op", [&] {
    return built.kernel->Launch(
        {stream, inputs, outputs, plan.workspace.empty() ? nullptr : workspace.on_device()});
  });
  status.Update(Synchronize(stream));
  for (const GuardedBuffer* buffer : read) CHECK((buffer == nullptr || buffer->Unchanged()));
  workspace.CheckGuards();
  std::vector<Tensor> results;
  for (size_t i = 0; i < types.size(); ++i) {
    // A view's buffer ends with its last element.
    const HostBytes bytes = written[i]->CheckGuards();
    const Tensor dense =
        test::Ok(Tensor::FromBytes(types[i], std::span(bytes).last(types[i].bytes().count())));
    results.push_back(test::Ok(dense.View(plan.outputs[i]).Clone()));
  }
  if (!status.ok()) return {status, plan};
  return {std::move(results), plan};
}

}  // namespace greenroom
