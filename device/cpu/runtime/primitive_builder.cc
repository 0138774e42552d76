#include "device/cpu/runtime/primitive_builder.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <optional>

#include "base/errors.h"
#include "base/library_call.h"
#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/runtime/cpu_stream.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cpu {
namespace {

using dnnl::algorithm;
using dnnl::memory;

constexpr memory::data_type kFloat = memory::data_type::f32;
constexpr size_t kWeightsInput = 1;
constexpr size_t kMostPostOps = 8;

bool HasConstantWeights(const Graph& graph, const Node& node) {
  return graph.constant(node.inputs[kWeightsInput]) != nullptr;
}

// oneDNN's activations may turn NaN into a number, so it gets only sums and products.
bool FitsPostOps(const Node& node) {
  const std::vector<Instruction>& code = node.expression.code;
  return code.size() <= kMostPostOps && std::ranges::all_of(code, [](const Instruction& i) {
           return i.opcode == Opcode::kAdd || i.opcode == Opcode::kMul;
         });
}

// An epilogue that oneDNN does not apply.
struct EpiloguePass {
  Epilogue<float> epilogue;
  WorkSplit split;

  void Run(const LaunchArgs& args) const {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      constexpr std::int64_t kTile = 2048;
      for (std::int64_t at = begin; at < end; at += kTile) {
        epilogue.Apply(args, args.out<float>() + at, at, std::min(end - at, std::int64_t{kTile}));
      }
    });
  }
};

// oneDNN keeps this for each thread, and reads it when it creates a primitive.
class ScopedConcurrency {
 public:
  explicit ScopedConcurrency(int threads) {
    dnnl_threadpool_interop_get_max_concurrency(&before_);
    dnnl_threadpool_interop_set_max_concurrency(threads);
  }
  ScopedConcurrency(const ScopedConcurrency&) = delete;
  ScopedConcurrency& operator=(const ScopedConcurrency&) = delete;
  ~ScopedConcurrency() { dnnl_threadpool_interop_set_max_concurrency(before_); }

 private:
  int before_ = 1;
};

// A primitive, and where a launch finds each of its arguments.
struct Call {
  static constexpr size_t kMostArguments = 8 + kMostPostOps;
  enum class Place : std::uint8_t { kInput, kOutput, kWorkspace };
  struct Argument {
    int id;
    memory::desc desc;
    Place place;
    size_t index = 0;  // An input's number, or an offset into the workspace.
  };

  dnnl::primitive primitive;
  std::vector<Argument> arguments;

  // Memory objects are made for each launch, because launches may overlap.
  void Run(const dnnl::engine& engine, dnnl_stream* stream, const LaunchArgs& args) const {
    struct Owned {
      std::array<dnnl_exec_arg_t, kMostArguments> list;
      int count = 0;
      ~Owned() {
        while (count > 0) dnnl_memory_destroy(list[--count].memory);
      }
    } bound;
    for (const Argument& argument : arguments) {
      void* data = args.outputs[0];
      if (argument.place == Place::kInput) data = args.inputs[argument.index];
      if (argument.place == Place::kWorkspace)
        data = static_cast<std::byte*>(args.workspace) + argument.index;
      dnnl_exec_arg_t& next = bound.list[bound.count];
      next.arg = argument.id;
      dnnl::error::wrap_c_api(
          dnnl_memory_create(&next.memory, argument.desc.get(), engine.get(), data),
          "oneDNN could not describe an operand");
      ++bound.count;
    }
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream, bound.count, bound.list.data()),
        "oneDNN could not run the primitive");
  }
};

}  // namespace

memory::desc Describe(const Layout& layout) {
  // oneDNN infers a format from the strides, even those of axes that have one element.
  Dims strides = layout.strides;
  std::int64_t extent = 1;
  for (size_t axis = layout.rank(); axis-- > 0;) {
    if (layout.dims[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, strides[axis] * layout.dims[axis]);
  }
  return {layout.dims, kFloat, strides};
}

memory::desc AnyFormat(const Dims& dims) { return {dims, kFloat, memory::format_tag::any}; }

memory::desc DescribeChannelsLast(const Dims& dims) {
  constexpr memory::format_tag kTags[] = {memory::format_tag::nwc, memory::format_tag::nhwc,
                                          memory::format_tag::ndhwc};
  return {dims, kFloat, kTags[dims.size() - 3]};
}

Dims Gaps(Dims dilations) {
  for (std::int64_t& dilation : dilations) --dilation;
  return dilations;
}

class PrimitiveBuilder::PrimitiveKernel final : public Kernel {
 public:
  PrimitiveKernel(const Context& context, bool parallel)
      : onednn(context.onednn),
        engine(onednn->engine(), /*weak=*/true),
        all_threads(context.workers.threads()),
        parallel(parallel),
        building(std::in_place, parallel ? all_threads : 1) {}

  Status Launch(const LaunchArgs& args) const override {
    const LibraryCall call(/*first_uses=*/false);
    GR_TRY(call.Check());
    dnnl_stream* const stream = static_cast<CpuStream&>(args.stream).onednn().Get(parallel);
    if (repack) repack->Run(engine, stream, args);
    main.Run(engine, stream, args);
    if (pass) pass->Run(args);
    return {};
  }

  Status Pack(size_t /*input*/, const Tensor& constant, void* to) const override {
    const bool usable = constant.layout().IsDenseInSomeOrder();
    GR_ASSIGN(const Tensor source, usable ? constant : constant.Dense());
    const LibraryCall call;
    GR_TRY(call.Check());
    const ScopedConcurrency concurrency(all_threads);
    OnednnStreams streams(onednn);
    memory from(Describe(arrange(source.layout())), engine, source.data());
    memory packed(weights, engine, to);
    dnnl::reorder(from, packed)
        .execute(dnnl::stream(streams.Get(true), /*weak=*/true), from, packed);
    return {};
  }

  const std::shared_ptr<Onednn> onednn;
  const dnnl::engine engine;
  const int all_threads;
  const bool parallel;
  std::optional<ScopedConcurrency> building;
  Call main;
  std::optional<Call> repack;
  std::optional<EpiloguePass> pass;
  Arrange arrange;
  memory::desc weights;
};

PrimitiveBuilder::PrimitiveBuilder(const KernelRequest& request, const Context& context,
                                   double nanoseconds)
    : request_(request),
      context_(context),
      kernel_(
          std::make_unique<PrimitiveKernel>(context, ThreadsFor(nanoseconds, context.workers) > 1)),
      plan_{.inputs = request.layouts,
            .nanoseconds = 2000 + nanoseconds,
            .uses_all_threads = kernel_->parallel} {
  attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
}

PrimitiveBuilder::~PrimitiveBuilder() = default;

const dnnl::engine& PrimitiveBuilder::engine() const { return kernel_->engine; }

void PrimitiveBuilder::Read(int argument, size_t input, Layout layout, const memory::desc& memory) {
  plan_.inputs[input] = std::move(layout);
  kernel_->main.arguments.push_back({argument, memory, Call::Place::kInput, input});
}

void PrimitiveBuilder::Write(int argument, Layout layout, const memory::desc& memory) {
  plan_.outputs = {std::move(layout)};
  kernel_->main.arguments.push_back({argument, memory, Call::Place::kOutput});
}

void PrimitiveBuilder::AddEpilogue(const Layout& layout, const memory::desc& memory) {
  size_t input = kernel_op::kFirstEpilogueInput;
  if (!FitsPostOps(request_.node)) {
    for (; input < plan_.inputs.size(); ++input) plan_.inputs[input] = layout;
    const std::int64_t count = ElementCount(layout.dims);
    kernel_->pass = {Epilogue<float>(request_.node),
                     WorkSplit(context_, count, 0.3 * static_cast<double>(count), plan_)};
    return;
  }
  dnnl::post_ops post_ops;
  for (const Instruction& instruction : request_.node.expression.code) {
    Read(DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_ops.len()) | DNNL_ARG_SRC_1, input++, layout, memory);
    post_ops.append_binary(
        instruction.opcode == Opcode::kAdd ? algorithm::binary_add : algorithm::binary_mul, memory);
  }
  attributes_.set_post_ops(post_ops);
}

void PrimitiveBuilder::ReadWeights(Arrange arrange, const memory::desc& packed) {
  // The format that a primitive wants may change with the sizes.
  if (HasConstantWeights(request_.graph, request_.node) && !request_.resizable) {
    const std::vector<std::uint8_t> format = memory::desc(packed).get_blob();
    plan_.packings.push_back({kWeightsInput, Bytes(packed.get_size()),
                              request_.node.op + std::string(format.begin(), format.end())});
    Read(DNNL_ARG_WEIGHTS, kWeightsInput, request_.layouts[kWeightsInput], packed);
    kernel_->arrange = std::move(arrange);
    kernel_->weights = packed;
    return;
  }
  const Layout& given = request_.layouts[kWeightsInput];
  const Layout dense = Layout::DenseInOrder(given.dims, given.MemoryOrder());
  const memory::desc plain = Describe(arrange(dense));
  const dnnl::reorder::primitive_desc reorder(engine(), plain, engine(), packed);
  kernel_->repack = {dnnl::reorder(reorder),
                     {{DNNL_ARG_FROM, plain, Call::Place::kInput, kWeightsInput},
                      {DNNL_ARG_TO, packed, Call::Place::kWorkspace}}};
  kernel_->main.arguments.push_back({DNNL_ARG_WEIGHTS, packed, Call::Place::kWorkspace});
  plan_.inputs[kWeightsInput] = dense;
  plan_.workspace = Bytes(packed.get_size()).RoundedUpTo(Bytes(64));
}

Result<BuiltKernel> PrimitiveBuilder::Finish(const dnnl::primitive_desc& primitive) {
  const memory::desc scratch = primitive.scratchpad_desc();
  if (scratch.get_size() > 0) {
    kernel_->main.arguments.push_back(
        {DNNL_ARG_SCRATCHPAD, scratch, Call::Place::kWorkspace, plan_.workspace.count()});
    plan_.workspace += Bytes(scratch.get_size());
  }
  kernel_->main.primitive = dnnl::primitive(primitive);
  kernel_->building.reset();
  plan_.implementation = Format("oneDNN {}", primitive.impl_info_str());
  return BuiltKernel{std::move(kernel_), std::move(plan_)};
}

}  // namespace greenroom::cpu
