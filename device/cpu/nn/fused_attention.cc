// Attention for inference, a few whole rows of scores at a time. A thread packs a head's keys and
// values once for all its queries. The few queries of decoding read them where they lie instead.

#include "device/cpu/nn/fused_attention.h"

#include <algorithm>

#include "device/cpu/gemm/panel_format.h"
#include "device/cpu/nn/attention_loops.h"
#include "device/cpu/runtime/task_split.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cpu {
namespace {

using kernel_op::kAttentionCondition;
using kernel_op::kAttentionMask;

constexpr std::int64_t kMostUnpackedQueries = 3;
constexpr std::int64_t kKeysAtOnce = 8;
constexpr std::int64_t kKeysAhead = 2 * kKeysAtOnce;

// Their scores stay in the first-level cache, unless the keys are so many that reading those
// counts.
std::int64_t QueriesAtOnce(std::int64_t keys) { return keys <= 512 ? 24 : 48; }

bool HasContiguousRows(const Layout& layout) {
  return layout.dims.back() == 1 || layout.strides.back() == 1;
}

class FusedAttention {
 public:
  FusedAttention(const KernelRequest& request, const KernelPlan& plan)
      : inputs_(plan.inputs),
        output_(plan.outputs[0]),
        scale_(request.node.Float("scale")),
        fill_(request.node.Float("fill")),
        hides_if_(request.node.Int("hides_if") != 0),
        zeroes_nan_(request.node.Int("zeroes_nan") != 0),
        masked_(request.has(kAttentionMask)),
        selects_(request.has(kAttentionCondition)),
        queries_(Cut::AtMost(output_.dims[2], QueriesAtOnce(inputs_[1].dims[2]), 6)),
        keys_(inputs_[1].dims[2]),
        k_format_(inputs_[1].dims[3]),
        v_format_(keys_),
        packs_(IsWorthPacking() || !HasContiguousRows(inputs_[1]) ||
               !HasContiguousRows(inputs_[2])) {
    for (const size_t i : {kAttentionMask, kAttentionCondition}) {
      if (!request.has(i)) continue;
      inputs_[i] =
          inputs_[i].BroadcastTo({output_.dims[0], output_.dims[1], queries_.total, keys_});
    }
  }

  std::int64_t tasks() const { return output_.dims[0] * output_.dims[1] * queries_.count; }
  double Nanoseconds() const {
    return static_cast<double>(output_.dims[0] * output_.dims[1] * (queries_.total + 8)) *
           static_cast<double>(keys_) *
           static_cast<double>(k_format_.depth() + output_.dims[3] + 30) / 40;
  }
  // In elements, for each thread.
  std::int64_t workspace() const {
    return PaddedColumns(KeysSize() + ValuesSize()) +
           std::min(queries_.size, queries_.total) * CopiedStride(keys_);
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    const std::int64_t head = turn.task / queries_.count;
    const std::int64_t first = turn.task % queries_.count * queries_.size;
    const std::int64_t count = queries_.SizeOf(turn.task % queries_.count);
    const MatrixView<float> q = Matrix<float>(args, 0, head).From(first, 0);
    const MatrixView<float> k = Matrix<float>(args, 1, head);
    const MatrixView<float> v = Matrix<float>(args, 2, head);
    const std::int64_t width = output_.dims[3];
    const std::int64_t y_stride = output_.strides[2];
    float* const y = args.out<float>() + HeadOffset(output_, head) + first * y_stride;
    float* const packed_k = static_cast<float*>(args.workspace) + turn.part * workspace();
    float* const packed_v = packed_k + KeysSize();
    float* const scores = packed_k + PaddedColumns(KeysSize() + ValuesSize());
    const std::int64_t stride = CopiedStride(keys_);
    if (!packs_) {
      // The rows of a cache lie far apart, which the processor does not foresee.
      for (std::int64_t key = -kKeysAhead; key < keys_; key += kKeysAtOnce) {
        Fetch(k, key + kKeysAhead, k_format_.depth());
        Fetch(v, key + kKeysAhead, width);
        for (std::int64_t i = 0; key >= 0 && i < count; ++i) {
          loops_.score(q.From(i, 0).data, k.From(key, 0), std::min(kKeysAtOnce, keys_ - key),
                       k_format_.depth(), scores + i * stride + key);
        }
      }
      for (std::int64_t i = 0; i < count; ++i) {
        Normalize(args, head, first + i, scores + i * stride);
        loops_.weigh(scores + i * stride, v, keys_, width, y + i * y_stride);
      }
      return;
    }
    if (turn.previous == TaskSplit::kNone || turn.previous / queries_.count != head) {
      k_format_.Fill(k.Transposed(), 0, k_format_.depth(), keys_, packed_k);
      v_format_.Fill(v, 0, keys_, width, packed_v);
    }
    // The padding of the keys is zeros, and whole vectors are quicker to store.
    k_format_.Multiply({count, KeysSize() / k_format_.depth(), k_format_.depth(), q.data,
                        q.row_stride, packed_k, scores, stride});
    for (std::int64_t i = 0; i < count; ++i) Normalize(args, head, first + i, scores + i * stride);
    v_format_.Multiply({count, width, keys_, scores, stride, packed_v, y, y_stride});
  }

 private:
  // Each thread packs a head's keys and values, which must not dwarf the scores that fusing saves.
  bool IsWorthPacking() const {
    constexpr std::int64_t kAlwaysAffordable = 256 << 10;
    const std::int64_t scores = output_.dims[0] * output_.dims[1] * queries_.total * keys_;
    return queries_.total > kMostUnpackedQueries &&
           keys_ * (k_format_.depth() + output_.dims[3]) <= std::max(scores, kAlwaysAffordable);
  }
  [[gnu::always_inline]] void Fetch(MatrixView<float> rows, std::int64_t first,
                                    std::int64_t width) const {
    for (std::int64_t key = first; key < std::min(keys_, first + kKeysAtOnce); ++key)
      Prefetch(rows.From(key, 0).data, width);
  }
  std::int64_t KeysSize() const { return packs_ ? k_format_.SizeOf(keys_) : 0; }
  std::int64_t ValuesSize() const { return packs_ ? v_format_.SizeOf(output_.dims[3]) : 0; }

  // `head` counts on through the batch.
  std::int64_t HeadOffset(const Layout& layout, std::int64_t head) const {
    return head / output_.dims[1] * layout.strides[0] + head % output_.dims[1] * layout.strides[1];
  }
  template <class T>
  MatrixView<T> Matrix(const LaunchArgs& args, size_t input, std::int64_t head) const {
    const Layout& layout = inputs_[input];
    return {args.in<T>(input) + HeadOffset(layout, head), layout.strides[2], layout.strides[3]};
  }

  // From one query's matmuls with the keys to its probabilities.
  void Normalize(const LaunchArgs& args, std::int64_t head, std::int64_t query,
                 float* scores) const {
    if (selects_) {
      const std::uint8_t* const condition =
          Matrix<std::uint8_t>(args, kAttentionCondition, head).From(query, 0).data;
      for (std::int64_t key = 0; key < keys_; ++key) {
        scores[key] = (condition[key] != 0) == hides_if_ ? fill_ : scores[key] * scale_;
      }
    }
    const float* const mask =
        masked_ ? Matrix<float>(args, kAttentionMask, head).From(query, 0).data : nullptr;
    if (!loops_.softmax(scores, keys_, selects_ ? 1 : scale_, mask) && zeroes_nan_) {
      std::fill_n(scores, keys_, 0.0F);
    }
  }

  AttentionLoops loops_ = AttentionLoops::Get();
  std::vector<Layout> inputs_;
  Layout output_;
  float scale_;
  float fill_;
  bool hides_if_;
  bool zeroes_nan_;
  bool masked_;
  bool selects_;
  Cut queries_;
  std::int64_t keys_;
  PanelFormat k_format_;
  PanelFormat v_format_;
  bool packs_;
};

Result<BuiltKernel> BuildFusedAttention(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (request.has(i) && (i == 1 || i == 2 || HasContiguousRows(request.layouts[i]))) {
      plan.inputs[i] = request.layouts[i];
    }
  }
  // With the tokens where q has them, the heads merge again without a copy.
  Dims order = plan.inputs[0].MemoryOrder();
  std::erase(order, 3);
  order.push_back(3);
  plan.outputs[0] = Layout::DenseInOrder(request.output().dims, order);
  FusedAttention attention(request, plan);
  const TaskSplit split(context, attention.tasks(), attention.Nanoseconds(), plan);
  plan.workspace = Bytes(split.parts() * attention.workspace() * sizeof(float));
  return MakeKernel(std::move(plan),
                    [split, attention = std::move(attention)](const LaunchArgs& args) {
                      split.Run([&](const TaskSplit::Turn& turn) { attention.Run(args, turn); });
                      return Status();
                    });
}

}  // namespace

KernelDef FusedAttentionKernel() {
  return {[](const Graph& graph, const Node& node) {
            return InputType(graph, node) == DType::kFloat32;
          },
          BuildFusedAttention};
}

}  // namespace greenroom::cpu
