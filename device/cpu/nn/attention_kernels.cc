// Attention and its gradient, a block of queries against a block of keys at a time. Only the
// queries' side is copied, so k and v may lie in any way. Blocks that nothing may see are skipped,
// unless a number is not finite: that reaches the results even with a weight of 0.

#include <cmath>
#include <limits>

#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/nn/softmax_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/simd/stream_loops.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

constexpr std::int64_t kKeyBlock = 96;
static_assert(kQueryBlock % kColumnPadding == 0);

// Dense, with the tokens outside the heads if they are so in `like`.
Layout HeadsLike(const Layout& like, const Dims& dims) {
  const bool tokens_outside = like.dims[1] > 1 && like.strides[2] > like.strides[1];
  return Layout::DenseInOrder(dims, tokens_outside ? Dims{0, 2, 1, 3} : Dims{0, 1, 2, 3});
}

// Immutable, and shared by all launches.
template <class T>
struct Problem {
  Problem(const KernelRequest& request, const KernelPlan& plan, bool gradient)
      : inputs(plan.inputs),
        outputs(plan.outputs),
        q(gradient ? 1 : 0),
        mask(gradient ? 6 : 3),
        masked(request.has(mask)),
        drops(request.has(mask + 1)),
        causal(request.node.Int("causal") != 0),
        scale(request.node.Float("scale")),
        ratio(request.node.Float("ratio")),
        stream(static_cast<std::uint32_t>(request.node.Int("stream"))),
        heads(inputs[q].dims[1]),
        all_heads(inputs[q].dims[0] * heads),
        queries(inputs[q].dims[2]),
        keys(inputs[q + 1].dims[2]),
        depth(inputs[q].dims[3]),
        value_depth(inputs[q + 2].dims[3]) {
    if (masked) inputs[mask] = inputs[mask].BroadcastTo({inputs[q].dims[0], heads, queries, keys});
  }

  // For one matmul of the scores' size and either depth.
  double Nanoseconds() const {
    return static_cast<double>(all_heads * queries) * static_cast<double>(keys) *
           static_cast<double>(depth + value_depth + 20) / (causal ? 140 : 80);
  }

  MatrixView<T> In(const LaunchArgs& args, size_t i, std::int64_t head) const {
    const Layout& layout = inputs[i];
    return {args.in<T>(i) + HeadOffset(layout, head), layout.strides[2], layout.strides[3]};
  }
  // `head` counts on through the batch.
  std::int64_t HeadOffset(const Layout& layout, std::int64_t head) const {
    return head / heads * layout.strides[0] + head % heads * layout.strides[1];
  }

  bool MaySkipBlocks(const LaunchArgs& args, std::int64_t head) const {
    if (!masked && !causal) return false;
    for (size_t i = 0; i < q + 3; ++i) {
      if (!products.all_finite(In(args, i, head), inputs[i].dims[2], inputs[i].dims[3]))
        return false;
    }
    return true;
  }

  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
  size_t q;  // The numbers of these inputs. k and v follow q, and the key follows the mask.
  size_t mask;
  bool masked;
  bool drops;
  bool causal;
  T scale;
  float ratio;
  std::uint32_t stream;
  std::int64_t heads;
  std::int64_t all_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t value_depth;
  GemmLoops<T> products = GemmLoops<T>::Get();
  SoftmaxLoops<T> softmax = SoftmaxLoops<T>::Get();
  StreamLoops<T> random = StreamLoops<T>::Get();
};

// One thread's work on a block of queries. Every tile has a column for each query, unless its name
// says "rows".
template <class T>
class QueryBlock {
 public:
  // In elements.
  static std::int64_t WorkspaceSize(const Problem<T>& p) {
    return kQueryBlock *
           (3 * kKeyBlock + 3 * PaddedColumns(p.depth) + 3 * PaddedColumns(p.value_depth));
  }

  QueryBlock(const Problem<T>& p, const LaunchArgs& args, int part, std::int64_t head,
             std::int64_t first, bool skips)
      : p_(p),
        args_(args),
        head_(head),
        first_(first),
        count_(std::min(kQueryBlock, p.queries - first)),
        columns_(PaddedColumns(count_)),
        skips_(skips),
        visible_(p.causal && skips ? std::min(p.keys, first + count_) : p.keys),
        free_(static_cast<T*>(args.workspace) + part * WorkspaceSize(p)),
        scores_(Take(kKeyBlock)),
        spare_(Take(kKeyBlock)),
        kept_(p.drops ? Take(kKeyBlock) : nullptr),
        scaled_q_(Columns(p.q, p.depth)) {
    std::fill_n(scales_, kQueryBlock, p.scale);
    p.softmax.scale_columns(scaled_q_, p.depth, columns_, scales_);
  }

  void Forward() {
    T* const weighted = Zeros(p_.value_depth);
    alignas(64) T top[kQueryBlock];
    alignas(64) T sum[kQueryBlock] = {};
    std::fill_n(top, kQueryBlock, kHidden);
    for (std::int64_t key = 0; key < visible_; key += kKeyBlock) {
      const std::int64_t keys = std::min(kKeyBlock, visible_ - key);
      if (!Score(key, keys)) continue;
      p_.softmax.extend(scores_, kept_, keys, columns_, top, sum, weighted, p_.value_depth);
      AddProduct(In(p_.q + 2).From(key, 0).Transposed(), p_.value_depth, keys, scores_, weighted);
    }
    T* const lse = args_.out<T>(1) + head_ * p_.queries + first_;
    for (std::int64_t i = 0; i < count_; ++i) {
      lse[i] = sum[i] == 0 ? 0 : top[i] + std::log(sum[i]);
      if (sum[i] != 0) sum[i] = 1 / sum[i];
    }
    WriteScaled(weighted, p_.value_depth, sum);
  }

  // Writes its rows of dq and adds to dk and dv, which the first block clears.
  void Backward() {
    T* const dy = Columns(0, p_.value_depth);
    alignas(64) T lse[kQueryBlock] = {};
    std::copy_n(args_.in<T>(5) + head_ * p_.queries + first_, count_, lse);
    const bool sums_again = std::ranges::any_of(lse, IsCoarse);
    if (sums_again) SumAgain(lse, dy);
    alignas(64) T delta[kQueryBlock];
    p_.softmax.dot_columns(dy, Columns(4, p_.value_depth), p_.value_depth, columns_, delta);
    const T* const q_rows = Rows({scaled_q_, 1, kQueryBlock}, p_.depth);
    const T* const dy_rows = Rows(
        sums_again ? MatrixView<T>{dy, 1, kQueryBlock} : In(0).From(first_, 0), p_.value_depth);
    T* const dq = Zeros(p_.depth);
    for (std::int64_t key = 0; first_ == 0 && key < p_.keys; ++key) {
      std::fill_n(Out(1, key), p_.depth, 0);
      std::fill_n(Out(2, key), p_.value_depth, 0);
    }
    for (std::int64_t key = 0; key < visible_; key += kKeyBlock) {
      const std::int64_t keys = std::min(kKeyBlock, visible_ - key);
      if (!Score(key, keys)) continue;
      T* const gradients = spare_;
      p_.products.multiply({keys, columns_, p_.value_depth, In(p_.q + 2).From(key, 0), dy,
                            kQueryBlock, gradients, kQueryBlock});
      p_.softmax.differentiate(scores_, gradients, kept_, keys, columns_, lse, delta);
      AddToKeys(2, key, keys, scores_, dy_rows, p_.value_depth);
      AddToKeys(1, key, keys, gradients, q_rows, p_.depth);
      AddProduct(In(p_.q + 1).From(key, 0).Transposed(), p_.depth, keys, gradients, dq);
    }
    WriteScaled(dq, p_.depth, scales_);
  }

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  static bool IsCoarse(T lse) { return std::abs(lse) > kernel_op::kLargestTrustedLse; }

  // Replaces each coarse lse with its row's largest score. The row's exponentials then add up to
  // more than 1, and since every gradient is linear in dy, dividing that makes up for it.
  void SumAgain(T* lse, T* dy) {
    alignas(64) T top[kQueryBlock];
    alignas(64) T sum[kQueryBlock] = {};
    std::fill_n(top, kQueryBlock, kHidden);
    for (std::int64_t key = 0; key < visible_; key += kKeyBlock) {
      const std::int64_t keys = std::min(kKeyBlock, visible_ - key);
      if (Score(key, keys))
        p_.softmax.extend(scores_, nullptr, keys, columns_, top, sum, nullptr, 0);
    }
    for (std::int64_t i = 0; i < kQueryBlock; ++i) {
      sum[i] = IsCoarse(lse[i]) ? 1 / sum[i] : 1;
      if (IsCoarse(lse[i])) lse[i] = top[i];
    }
    p_.softmax.scale_columns(dy, p_.value_depth, columns_, sum);
  }

  MatrixView<T> In(size_t i) const { return p_.In(args_, i, head_); }
  T* Out(size_t i, std::int64_t token) const {
    return args_.out<T>(i) + p_.HeadOffset(p_.outputs[i], head_) + token * p_.outputs[i].strides[2];
  }

  T* Take(std::int64_t rows) { return std::exchange(free_, free_ + rows * kQueryBlock); }
  T* Zeros(std::int64_t rows) {
    std::fill_n(free_, rows * kQueryBlock, 0);
    return Take(rows);
  }
  T* Columns(size_t input, std::int64_t depth) {
    p_.products.Pack(In(input).From(first_, 0).Transposed(), depth, count_, free_, kQueryBlock);
    return Take(depth);
  }
  T* Rows(MatrixView<T> from, std::int64_t depth) {
    p_.products.Pack(from, count_, depth, free_, PaddedColumns(depth));
    return Take(PaddedColumns(depth));
  }

  void AddProduct(MatrixView<T> a, std::int64_t rows, std::int64_t keys, const T* tile,
                  T* sums) const {
    p_.products.multiply(
        {rows, columns_, keys, a, tile, kQueryBlock, sums, kQueryBlock, sums, kQueryBlock});
  }
  void AddToKeys(size_t output, std::int64_t key, std::int64_t keys, const T* tile, const T* rows,
                 std::int64_t depth) const {
    T* const sums = Out(output, key);
    const std::int64_t stride = p_.outputs[output].strides[2];
    p_.products.multiply({keys,
                          depth,
                          count_,
                          {tile, kQueryBlock},
                          rows,
                          PaddedColumns(depth),
                          sums,
                          stride,
                          sums,
                          stride});
  }
  void WriteScaled(T* tile, std::int64_t depth, const T* factors) const {
    p_.softmax.scale_columns(tile, depth, columns_, factors);
    p_.products.copy({tile, 1, kQueryBlock}, count_, depth, Out(0, first_),
                     p_.outputs[0].strides[2]);
  }

  // Fills scores_ and kept_ for some keys, unless the mask hides them all.
  bool Score(std::int64_t key, std::int64_t keys) {
    if (p_.masked) {
      p_.products.Pack(In(p_.mask).From(first_, key).Transposed(), keys, count_, scores_,
                       kQueryBlock);
      bool hidden = skips_;
      for (const T* row = scores_; hidden && row < scores_ + keys * kQueryBlock;
           row += kQueryBlock) {
        hidden = std::count(row, row + count_, kHidden) == count_;
      }
      if (hidden) return false;
    }
    p_.products.multiply({keys, columns_, p_.depth, In(p_.q + 1).From(key, 0), scaled_q_,
                          kQueryBlock, scores_, kQueryBlock, p_.masked ? scores_ : nullptr,
                          kQueryBlock});
    for (std::int64_t late = std::max(key, first_ + 1); p_.causal && late < key + keys; ++late) {
      T* const row = scores_ + (late - key) * kQueryBlock;
      for (std::int64_t i = 0; i < std::min(late - first_, kQueryBlock); ++i) row[i] += kHidden;
    }
    if (p_.drops) {
      const RandomStream random = RandomStream::Of(args_.in<std::int64_t>(p_.mask + 1), p_.stream);
      for (std::int64_t i = 0; i < count_; ++i) {
        p_.random.dropout_factors(random, (head_ * p_.queries + first_ + i) * p_.keys + key, keys,
                                  p_.ratio, spare_ + i * kKeyBlock);
      }
      p_.products.Pack({spare_, 1, kKeyBlock}, keys, count_, kept_, kQueryBlock);
    }
    return true;
  }

  const Problem<T>& p_;
  const LaunchArgs& args_;
  const std::int64_t head_;  // Counted on through the batch.
  const std::int64_t first_;
  const std::int64_t count_;
  const std::int64_t columns_;
  const bool skips_;
  const std::int64_t visible_;  // No query of the block sees a later key.
  T* free_;                     // The rest of this thread's workspace.
  T* const scores_;
  T* const spare_;
  T* const kept_;
  T* const scaled_q_;
  alignas(64) T scales_[kQueryBlock];
};

template <class T>
BuiltKernel BuildAttentionForward(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  for (const size_t i : {0, 1, 2, 3}) {
    if (request.has(i)) plan.inputs[i] = request.layouts[i];
  }
  plan.outputs[0] = HeadsLike(request.layouts[0], request.output().dims);
  const Problem<T> p(request, plan, /*gradient=*/false);
  const std::int64_t blocks = CeilDiv(p.queries, kQueryBlock);
  // Threads keep to their own heads, and so to their own keys, while there are enough.
  const std::int64_t together = p.all_heads >= 4 * context.workers.threads() ? blocks : 1;
  const WorkSplit split(context, p.all_heads * blocks / together, 2 * p.Nanoseconds(), plan);
  plan.workspace = Bytes(split.parts() * QueryBlock<T>::WorkspaceSize(p) * sizeof(T));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t share) {
      const bool skips = p.MaySkipBlocks(args, share * together / blocks);
      for (std::int64_t item = share * together; item < (share + 1) * together; ++item) {
        QueryBlock<T>(p, args, part, item / blocks, item % blocks * kQueryBlock, skips).Forward();
      }
    });
    return Status();
  });
}

template <class T>
BuiltKernel BuildAttentionGradient(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  for (const size_t i : {0, 1, 2, 3, 4, 6}) {
    if (request.has(i)) plan.inputs[i] = request.layouts[i];
  }
  for (size_t i = 0; i < 3; ++i) {
    plan.outputs[i] = HeadsLike(request.layouts[1], request.output(i).dims);
  }
  // A block has copied its rows of these before it writes those of dq.
  for (const size_t i : {0, 4, 1}) {
    if (plan.inputs[i].SameStrides(plan.outputs[0])) plan.reuses.push_back({0, i});
  }
  const Problem<T> p(request, plan, /*gradient=*/true);
  const WorkSplit split(context, p.all_heads, 5 * p.Nanoseconds(), plan);
  plan.workspace = Bytes(split.parts() * QueryBlock<T>::WorkspaceSize(p) * sizeof(T));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t head) {
      const bool skips = p.MaySkipBlocks(args, head);
      for (std::int64_t first = 0; first < p.queries; first += kQueryBlock) {
        QueryBlock<T>(p, args, part, head, first, skips).Backward();
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef AttentionKernel() {
  return {TakesWideFloat, BuildFloat<BuildAttentionForward<float>, BuildAttentionForward<double>>};
}

KernelDef AttentionGradKernel() {
  return {TakesWideFloat,
          BuildFloat<BuildAttentionGradient<float>, BuildAttentionGradient<double>>};
}

}  // namespace greenroom::cpu
