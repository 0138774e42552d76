// Attention and its gradient, a tile of scores at a time. The forward pass rescales its sums as it
// meets larger scores. The backward pass computes the scores again, once for dq and once for dk and
// dv, so that each tile of a result has a single block.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/random.cuh"
#include "device/cuda/device_code/teams.cuh"
#include "device/cuda/device_code/tiles.cuh"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cuda::on_device {

__device__ __forceinline__ bool IsCoarse(float lse) {
  return fabsf(lse) > kernel_op::kLargestTrustedLse;
}

__device__ __forceinline__ bool IsInDoubt(const AttentionParameters& p, std::int64_t head) {
  if (p.doubts == nullptr) return false;
  float doubts = 0;
  GR_UNROLL
  for (int i = 0; i < kDoubtsOfHead; ++i)
    doubts += Load<float>(p.doubts + head * kDoubtsOfHead + i);
  return doubts != 0;
}

// Whether cuDNN's gradients stand.
__device__ __forceinline__ bool IsLeftAlone(const AttentionParameters& p, std::int64_t head) {
  return p.follows_cudnn && p.lse_of_cudnn == nullptr && !IsInDoubt(p, head);
}

class Head {
 public:
  // `index` counts the heads of the whole batch.
  __device__ __forceinline__ Head(const AttentionParameters& p, std::int64_t index,
                                  bool in_doubt = false)
      : p_(p),
        place_(Divide(index, p.heads)),
        first_query_(index * p.q.rows),
        in_doubt_(in_doubt) {}

  __device__ __forceinline__ Matrix Of(const HeadMatrices& all) const {
    const int head = static_cast<int>(place_.remainder) / all.served;
    return {all, p_.dtype, place_.quotient * all.strides[0] + head * all.strides[1]};
  }
  // A query's place in `lse` and `delta`.
  __device__ __forceinline__ std::int64_t Place(std::int64_t query) const {
    return first_query_ + query;
  }

  // Whether cuDNN's results stand for the tile of queries from `query` on.
  __device__ __forceinline__ bool CudnnIsRight(std::int64_t query) const {
    bool is_right = !in_doubt_;
    for (int i = 0; i < AtMost(kAttentionTile, p_.q.rows - query); ++i) {
      const float lse = Load(p_.lse_of_cudnn + Place(query + i));
      is_right &= (lse < 0 || lse > 0) && !IsCoarse(lse);
    }
    return is_right;
  }

  // Whether an operand has a number that is not finite in the vector at `row` and `column`.
  __device__ __forceinline__ bool HasExtreme(std::int64_t row, std::int64_t column) const {
    const auto has = [&](const HeadMatrices& all) {
      const Vector<float> values = Of(all).At(row, column);
      bool is_finite = true;
      GR_UNROLL
      for (int i = 0; i < kPatch; ++i) is_finite &= fabsf(values.lanes[i]) < INFINITY;
      return !is_finite;
    };
    return has(p_.q) || has(p_.k) || has(p_.v) || (p_.dy.data != nullptr && has(p_.dy));
  }

  // The first query whose tile the keys from `key` on reach.
  __device__ __forceinline__ std::int64_t FirstQuery(std::int64_t key) const {
    return Skips() ? key : 0;
  }
  // The end of the keys that reach the tile of queries from `query` on.
  __device__ __forceinline__ std::int64_t KeysEnd(std::int64_t query) const {
    return Skips() && query + kAttentionTile < p_.k.rows ? query + kAttentionTile : p_.k.rows;
  }

  // The tile of scores from `query` and `key` on. What a query does not see has minus infinity
  // added, which keeps a NaN.
  __device__ __forceinline__ Patch Scores(TileSpace& space, std::int64_t query,
                                          std::int64_t key) const {
    Patch scores = RowProducts(space, Of(p_.q), query, Of(p_.k), key);
    query += PatchRow();
    key += PatchColumn();
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      Vector<float>& row = scores.rows[i];
      row = row * Filled(p_.scale);
      if (p_.mask.data != nullptr) row = row + Of(p_.mask).At(query + i, key);
      GR_UNROLL
      for (int j = 0; j < kPatch; ++j) {
        if (p_.causal && key + j > query + i) row.lanes[j] -= INFINITY;
        if (query + i >= p_.q.rows || key + j >= p_.k.rows) row.lanes[j] = -INFINITY;
      }
    }
    return scores;
  }

  // What dropout multiplies row `i` of this thread's patch of that tile by.
  __device__ __forceinline__ Vector<float> Kept(std::int64_t query, std::int64_t key, int i) const {
    if (p_.dropout.key == nullptr) return Filled(1.0F);
    const std::int64_t position = Place(query + PatchRow() + i) * p_.k.rows + key + PatchColumn();
    return EachLane(DrawsAt(StreamOf(p_.dropout), position, 1),
                    [this](float draw) { return DropoutFactor<float>(draw, p_.dropout.ratio); });
  }

  struct Gradients {
    Patch weights;      // Of the values: the probabilities after dropout.
    Patch of_products;  // Of q k'.
  };

  __device__ __forceinline__ Gradients Backward(TileSpace& space, std::int64_t query,
                                                std::int64_t key) const {
    Gradients tile{Scores(space, query, key), RowProducts(space, Of(p_.dy), query, Of(p_.v), key)};
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      const std::int64_t own = query + PatchRow() + i;
      const float lse = own < p_.q.rows ? Load(p_.lse + Place(own)) : 0;
      const float delta = own < p_.q.rows ? Load(p_.delta + Place(own)) : 0;
      const float lost = own < p_.q.rows ? Load(p_.lost + Place(own)) : 0;
      const Vector<float> probabilities = EachLane(
          tile.weights.rows[i], [lse, lost](float score) { return Exp(score - lse - lost); });
      const Vector<float> kept = Kept(query, key, i);
      tile.weights.rows[i] = probabilities * kept;
      tile.of_products.rows[i] =
          probabilities * (tile.of_products.rows[i] * kept - Filled(delta)) * Filled(p_.scale);
    }
    return tile;
  }

 private:
  __device__ __forceinline__ bool Skips() const { return p_.causal && !in_doubt_; }

  const AttentionParameters& p_;
  Division place_;
  std::int64_t first_query_;
  bool in_doubt_;
};

// Calls `visit(head, first row, first column)` for each tile of the result that this block has.
template <class Visitor>
__device__ __forceinline__ void ForEachTile(const AttentionParameters& p,
                                            const AttentionBlocks& blocks, Visitor visit) {
  for (std::int64_t index = blockIdx.x; index < blocks.count; index += gridDim.x) {
    const Division column = Divide(index, blocks.across);
    const Division row = Divide(column.quotient, blocks.down);
    if (IsLeftAlone(p, row.quotient)) continue;
    visit(Head(p, row.quotient, IsInDoubt(p, row.quotient)), row.remainder * kAttentionTile,
          column.remainder * kAttentionTile);
  }
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    Attention(const AttentionParameters p) {
  __shared__ TileSpace space;
  ForEachTile(p, p.query_blocks, [&](const Head& head, std::int64_t query, std::int64_t column) {
    if (p.lse_of_cudnn != nullptr && head.CudnnIsRight(query)) {
      const std::int64_t own = query + threadIdx.x;
      if (p.lse != nullptr && column == 0 && threadIdx.x < kAttentionTile && own < p.q.rows)
        Store(p.lse + head.Place(own), Load(p.lse_of_cudnn + head.Place(own)));
      return;
    }
    Patch y{};
    Vector<float> tops = Filled(-INFINITY);
    Vector<float> sums{};  // Of this thread's keys alone.
    for (std::int64_t key = 0; key < head.KeysEnd(query); key += kAttentionTile) {
      Patch weights = head.Scores(space, query, key);
      GR_UNROLL
      for (int i = 0; i < kPatch; ++i) {
        Vector<float>& row = weights.rows[i];
        float top = tops.lanes[i];
        GR_UNROLL
        for (int j = 0; j < kPatch; ++j) top = fmaxf(top, row.lanes[j]);
        top = AcrossTileRow(top, [](float a, float b) { return fmaxf(a, b); });
        const float shift = top == -INFINITY ? 0 : top;
        const float shrink = Exp(tops.lanes[i] - shift);
        tops.lanes[i] = top;
        row = EachLane(row, [shift](float score) { return Exp(score - shift); });
        sums.lanes[i] =
            sums.lanes[i] * shrink + (row.lanes[0] + row.lanes[1]) + (row.lanes[2] + row.lanes[3]);
        y.rows[i] = y.rows[i] * Filled(shrink);
        row = row * head.Kept(query, key, i);
      }
      AddProduct<false>(space, weights, head.Of(p.v), key, column, y);
    }
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      const float sum = AcrossTileRow(sums.lanes[i], [](float a, float b) { return a + b; });
      const bool zero = p.undefined == UndefinedSoftmax::kAlwaysZero
                            ? !(sum > 0)
                            : p.undefined == UndefinedSoftmax::kZeroIfBlind && sum == 0;
      y.rows[i] = EachLane(y.rows[i], [sum, zero](float value) { return zero ? 0 : value / sum; });
      const std::int64_t own = query + PatchRow() + i;
      if (p.lse != nullptr && column + PatchColumn() == 0 && own < p.q.rows) {
        Store(p.lse + head.Place(own), sum == 0 ? 0 : tops.lanes[i] + Log(sum));
      }
    }
    head.Of(p.y).StoreTile(query, column, y);
  });
}
GR_EXPORT_KERNEL(Attention);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    AttentionKept(const KeptParameters p) {
  const RandomStream stream = StreamOf(p.dropout);
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    const Vector<float> draws =
        DrawsAt(stream, p.first + group.row * p.groups.row_length + group.column, 1);
    StoreNumbers<float>(p.output, p.dtype, group.row * p.pitch + group.column, 1, group.count,
                        EachLane(draws, [&](float draw) {
                          return DropoutFactor<float>(draw, p.dropout.ratio) == 0 ? 0.0F : 1.0F;
                        }));
  }
}
GR_EXPORT_KERNEL(AttentionKept);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    AttentionDoubts(const AttentionParameters p) {
  const bool reads_lse = p.follows_cudnn && p.lse_of_cudnn == nullptr;
  ForEachLine(p.doubt_lines, [&](const Line& line) {
    const Head head(p, line.index / kDoubtsOfHead);
    const std::int64_t first = line.index % kDoubtsOfHead * p.doubt_lines.length;
    const float doubts = SumOverPlaces(p.doubt_lines, line, [&](std::int64_t place, auto) {
      const Division vector = Divide(first + place, p.vectors_in_row);
      const std::int64_t row = vector.quotient;
      const bool is_coarse = reads_lse && vector.remainder == 0 && row < p.q.rows &&
                             IsCoarse(Load<float>(p.lse + head.Place(row)));
      return is_coarse || (p.causal && head.HasExtreme(row, vector.remainder * kPatch)) ? 1.0F
                                                                                        : 0.0F;
    });
    if (line.leads()) Store(p.doubts + line.index, doubts);
  });
}
GR_EXPORT_KERNEL(AttentionDoubts);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    AttentionDelta(const AttentionParameters p) {
  ForEachLine(p.rows, [&](Line line) {
    const Division query = Divide(line.index, p.queries);
    if (line.length > 0 && IsLeftAlone(p, query.quotient)) line.length = 0;
    const Head head(p, query.quotient);
    const float delta = SumOverPlaces(p.rows, line, [&](std::int64_t column, auto) {
      return LoadNumber(p.dy.data, p.dtype, head.Of(p.dy).Position(query.remainder, column)) *
             LoadNumber(p.y.data, p.dtype, head.Of(p.y).Position(query.remainder, column));
    });
    if (line.leads()) Store(p.delta + line.index, delta);
  });
}
GR_EXPORT_KERNEL(AttentionDelta);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    AttentionLost(const AttentionParameters p) {
  __shared__ TileSpace space;
  ForEachTile(p, p.query_blocks, [&](const Head& head, std::int64_t query, std::int64_t column) {
    if (column > 0) return;
    const auto lse_of = [&](std::int64_t own) {
      return own < p.q.rows ? Load(p.lse + head.Place(own)) : 0;
    };
    bool any = false;  // Every thread of the block finds the same.
    for (int i = 0; i < kAttentionTile; ++i) any |= IsCoarse(lse_of(query + i));
    Vector<float> sums{};
    for (std::int64_t key = 0; any && key < head.KeysEnd(query); key += kAttentionTile) {
      const Patch scores = head.Scores(space, query, key);
      GR_UNROLL
      for (int i = 0; i < kPatch; ++i) {
        const float lse = lse_of(query + PatchRow() + i);
        GR_UNROLL
        for (int j = 0; j < kPatch; ++j) sums.lanes[i] += Exp(scores.rows[i].lanes[j] - lse);
      }
    }
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      const float sum = AcrossTileRow(sums.lanes[i], [](float a, float b) { return a + b; });
      const std::int64_t own = query + PatchRow() + i;
      if (PatchColumn() == 0 && own < p.q.rows)
        Store(p.lost + head.Place(own), IsCoarse(lse_of(own)) ? Log(sum) : 0);
    }
  });
}
GR_EXPORT_KERNEL(AttentionLost);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    AttentionQueryGrad(const AttentionParameters p) {
  __shared__ TileSpace space;
  ForEachTile(p, p.query_blocks, [&](const Head& head, std::int64_t query, std::int64_t column) {
    Patch dq{};
    for (std::int64_t key = 0; key < head.KeysEnd(query); key += kAttentionTile) {
      AddProduct<false>(space, head.Backward(space, query, key).of_products, head.Of(p.k), key,
                        column, dq);
    }
    head.Of(p.dq).StoreTile(query, column, dq);
  });
}
GR_EXPORT_KERNEL(AttentionQueryGrad);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    AttentionKeyGrad(const AttentionParameters p) {
  __shared__ TileSpace space;
  ForEachTile(p, p.key_blocks, [&](const Head& head, std::int64_t key, std::int64_t column) {
    Patch dk{};
    Patch dv{};
    for (std::int64_t query = head.FirstQuery(key); query < p.q.rows; query += kAttentionTile) {
      const Head::Gradients tile = head.Backward(space, query, key);
      AddProduct<true>(space, tile.of_products, head.Of(p.q), query, column, dk);
      AddProduct<true>(space, tile.weights, head.Of(p.dy), query, column, dv);
    }
    head.Of(p.dk).StoreTile(key, column, dk);
    head.Of(p.dv).StoreTile(key, column, dv);
  });
}
GR_EXPORT_KERNEL(AttentionKeyGrad);

}  // namespace greenroom::cuda::on_device
