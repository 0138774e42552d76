// Runs an Expression over tiles that stay in the first-level cache, so a fused chain reads and
// writes memory once.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/errors.h"
#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/simd/conversion_loops.h"
#include "graph/tensor/element.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom::cpu {
namespace {

bool FitInt32(const float* values, size_t count) {
  int fit = 1;
  for (size_t i = 0; i < count; ++i) fit &= static_cast<int>(std::abs(values[i]) < 0x1p31F);
  return fit != 0;
}

template <class From, class To>
void ConvertRun(const ConversionLoops& loops, const void* from, std::int64_t first,
                std::int64_t stride, void* to, size_t count) {
  const From* const source = static_cast<const From*>(from) + first;
  To* const target = static_cast<To*>(to);
  if (stride == 1 && ConvertInVectors(loops, source, static_cast<std::int64_t>(count), target))
    return;
  if constexpr (std::is_same_v<From, float> && std::is_integral_v<To> && sizeof(To) <= 4) {
    // Convert's checks do not vectorise, and quantised values never need them.
    if (stride == 1 && FitInt32(source, count)) {
      for (size_t i = 0; i < count; ++i)
        target[i] = static_cast<To>(static_cast<std::int32_t>(source[i]));
      return;
    }
  }
  if (std::is_same_v<From, To> && stride == 1) {
    std::memcpy(to, source, count * sizeof(To));
  } else if (stride == 0) {
    std::fill_n(target, count, Convert<To>(*source));
  } else if (stride == 1) {
    for (size_t i = 0; i < count; ++i) target[i] = Convert<To>(source[i]);
  } else {
    for (size_t i = 0; i < count; ++i)
      target[i] = Convert<To>(source[static_cast<std::int64_t>(i) * stride]);
  }
}
using Converter = decltype(&ConvertRun<float, float>);

// An input, walked in the order of the output's memory: rows of `length` elements `stride` apart.
struct Operand {
  Layout rows;
  std::int64_t length = 0;
  std::int64_t stride = 0;
  Converter load = nullptr;
  bool native = false;   // It has the type that the expression computes in.
  bool repeats = false;  // It is the same in every tile.

  // After how many elements it starts again, as a value for each channel does, or 0.
  std::int64_t period() const {
    if (rows.rank() == 0) return stride == 0 ? 1 : 0;
    return rows.rank() == 1 && rows.strides[0] == 0 ? length : 0;
  }
  bool flat() const { return native && rows.rank() == 0 && stride == 1; }
};

template <class T>
struct Step {
  ElementFunction<T> function;
  Instruction instruction;
  bool divides = false;  // Integers.

  // Returns false if it meets a divisor of 0.
  bool Run(const T* const* registers, T* out, size_t count) const {
    const auto& [a, b, c] = instruction.operands;
    if (std::is_integral_v<T> && divides && std::count(registers[b], registers[b] + count, 0) > 0)
      return false;
    function(registers[a], registers[b], registers[c], out, count, instruction.alpha,
             instruction.beta);
    return true;
  }
};

template <class T>
class TiledKernel final : public Kernel {
 public:
  TiledKernel(std::vector<Operand> operands, std::vector<Step<T>> steps, DType output,
              WorkSplit split)
      : operands_(std::move(operands)),
        steps_(std::move(steps)),
        output_size_(SizeOf(output)),
        split_(split) {
    for (const Operand& operand : operands_) {
      if (operand.period() <= 1 || operand.period() > kTile) continue;
      const std::int64_t in_vectors = std::lcm(operand.period(), 16);
      tile_ = kTile - kTile % (in_vectors <= kTile ? in_vectors : operand.period());
    }
    for (Operand& operand : operands_) {
      operand.repeats = operand.period() > 0 && tile_ % operand.period() == 0;
    }
    if (output == DTypeOf<T>()) return;
    store_ = VisitElementType(output, []<class To>(To) -> Converter { return ConvertRun<T, To>; });
  }

  Status Launch(const LaunchArgs& args) const override {
    std::atomic<bool> done = true;
    split_.Run([&](std::int64_t begin, std::int64_t end) {
      if (!RunRange(args, begin, end)) done = false;
    });
    return done ? Status() : Failed("integer division by zero");
  }

 private:
  static constexpr std::int64_t kTile = 2048 / sizeof(T);

  const T* Load(const Operand& operand, const void* data, std::int64_t at, std::int64_t count,
                T* tile) const {
    if (operand.flat()) return static_cast<const T*>(data) + at;
    std::int64_t row = at / operand.length;
    std::int64_t column = at % operand.length;
    for (std::int64_t done = 0; done < count; ++row, column = 0) {
      const std::int64_t first = operand.rows.PositionOf(row) + column * operand.stride;
      const std::int64_t run = std::min(count - done, operand.length - column);
      if (run == count && operand.native && operand.stride == 1)
        return static_cast<const T*>(data) + first;
      operand.load(conversions_, data, first, operand.stride, tile + done, run);
      done += run;
    }
    return tile;
  }

  bool RunRange(const LaunchArgs& args, std::int64_t begin, std::int64_t end) const {
    alignas(64) T tiles[Expression::kMaxRegisters][kTile];
    std::array<const T*, Expression::kMaxRegisters> registers;
    for (std::int64_t at = begin; at < end; at += tile_) {
      const std::int64_t count = std::min(tile_, end - at);
      size_t next = 0;
      for (const Operand& operand : operands_) {
        if (at == begin || !operand.repeats) {
          registers[next] = Load(operand, args.inputs[next], at, count, tiles[next]);
        }
        ++next;
      }
      for (const Step<T>& step : steps_) {
        const bool final = &step == &steps_.back() && store_ == nullptr;
        T* const out = final ? args.out<T>() + at : tiles[next];
        if (!step.Run(registers.data(), out, count)) return false;
        registers[next++] = out;
      }
      if (store_ != nullptr)
        store_(conversions_, registers[next - 1], 0, 1, args.out<std::byte>() + at * output_size_,
               count);
    }
    return true;
  }

  ConversionLoops conversions_ = ConversionLoops::Get();
  std::vector<Operand> operands_;
  std::vector<Step<T>> steps_;
  Converter store_ = nullptr;
  size_t output_size_;
  std::int64_t tile_ = kTile;
  WorkSplit split_;
};

// The output is laid out like an input of its shape, so that a layout carries through. One that is
// expanded says less about the order than one that is really stored.
Dims OutputOrder(const KernelRequest& request) {
  const Dims& dims = request.output().dims;
  for (const bool only_stored : {true, false}) {
    for (size_t i = 0; i < request.layouts.size(); ++i) {
      const Layout& layout = request.layouts[i];
      if (layout.dims == dims && request.constant(i) == nullptr &&
          (!only_stored || layout.IsDenseInSomeOrder())) {
        return layout.MemoryOrder();
      }
    }
  }
  return AllAxes(dims.size());
}

// For each element.
double Nanoseconds(const Expression& expression) {
  double total = 0.1 * static_cast<double>(expression.inputs);
  for (const Instruction& instruction : expression.code) {
    using enum Opcode;
    const auto among = [&](std::initializer_list<Opcode> opcodes) {
      return std::ranges::count(opcodes, instruction.opcode) > 0;
    };
    total += 0.1;
    if (among({kExp, kLog, kErf, kTanh, kSigmoid, kSoftplus, kGelu, kGeluTanh, kGeluGrad,
               kGeluTanhGrad, kSwish, kLog1p, kExpm1}))
      total += 1;
    if (among({kPow, kTruncatedMod, kSin, kCos, kTan, kAsin, kAcos, kAtan, kAtan2, kSinh, kCosh,
               kAsinh, kAcosh, kAtanh, kErfc}))
      total += 8;
  }
  return expression.compute == DType::kFloat32 ? total : 5 * total;
}

template <class T>
Result<BuiltKernel> Build(const KernelRequest& request, const Context& context) {
  const Expression& expression = request.node.expression;
  const TensorType& output = request.output();
  const Dims order = OutputOrderOr(request, OutputOrder(request));
  KernelPlan plan{std::is_same_v<T, float> ? "highway" : "scalar",
                  request.layouts,
                  {Layout::DenseInOrder(output.dims, order)}};

  std::vector<Operand> operands;
  for (size_t i = 0; i < expression.inputs; ++i) {
    Layout walk = request.layouts[i].BroadcastTo(output.dims).Transposed(order);
    MergeAxes({&walk, 1});
    const DType dtype = request.input(i).dtype;
    // A tile of every input is read before that of the output is written.
    if (request.node.in_place == 0 && SizeOf(dtype) == SizeOf(output.dtype) &&
        request.layouts[i].SameStrides(plan.outputs[0])) {
      plan.reuses.push_back({0, i});
    }
    Operand operand{
        .length = walk.dims.back(), .stride = walk.strides.back(), .native = dtype == DTypeOf<T>()};
    walk.dims.pop_back();
    walk.strides.pop_back();
    operand.rows = std::move(walk);
    operand.load =
        VisitElementType(dtype, []<class From>(From) -> Converter { return ConvertRun<From, T>; });
    operands.push_back(std::move(operand));
  }
  std::vector<Step<T>> steps;
  for (Instruction instruction : expression.code) {
    for (size_t i = OperandCount(instruction.opcode); i < 3; ++i) instruction.operands[i] = 0;
    steps.push_back({FindElementFunction<T>(instruction.opcode), instruction,
                     expression.DividesIntegers(instruction)});
  }

  const std::int64_t count = ElementCount(output.dims);
  const WorkSplit split(context, count, 10 + static_cast<double>(count) * Nanoseconds(expression),
                        plan);
  if (steps.size() == 1 && !steps[0].divides && output.dtype == DTypeOf<T>() &&
      std::ranges::all_of(operands, &Operand::flat)) {
    // One op on plain arrays needs no tiles. This is the path of a small kernel that is not fused.
    return MakeKernel(std::move(plan), [step = steps[0], split](const LaunchArgs& args) {
      split.Run([&](std::int64_t begin, std::int64_t end) {
        std::array<const T*, Expression::kMaxRegisters> registers;
        for (const std::uint8_t i : step.instruction.operands) registers[i] = args.in<T>(i) + begin;
        step.Run(registers.data(), args.out<T>() + begin, end - begin);
      });
      return Status();
    });
  }
  return BuiltKernel{
      std::make_unique<TiledKernel<T>>(std::move(operands), std::move(steps), output.dtype, split),
      std::move(plan)};
}

}  // namespace

KernelDef ElementwiseKernel() {
  return {[](const Graph&, const Node& node) {
            return VisitComputeType(node.expression.compute, [&]<class T>(T) {
              return std::ranges::all_of(node.expression.code, [](const Instruction& instruction) {
                return FindElementFunction<T>(instruction.opcode) != nullptr;
              });
            });
          },
          [](const KernelRequest& request, const Context& context) {
            return VisitComputeType(request.node.expression.compute,
                                    [&]<class T>(T) { return Build<T>(request, context); });
          }};
}

}  // namespace greenroom::cpu
