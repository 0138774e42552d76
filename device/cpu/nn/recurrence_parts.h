// What the kernels of Recurrence and of its gradient share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "graph/kernel_ops/signal_ops.h"

namespace greenroom::cpu {

enum RecurrenceInput : std::uint8_t { kProjected, kWeights, kFirstH, kFirstC, kLengths, kExtra };

// The base of both kernels: the kind of cell, and the sizes.
class RecurrenceShape {
 protected:
  RecurrenceShape(const KernelRequest& request, std::int64_t hidden)
      : cell_(static_cast<Cell>(request.node.Int("cell"))),
        reverse_(request.node.Int("reverse") != 0),
        steps_(request.input(kProjected).dims[0]),
        batch_(request.input(kProjected).dims[1]),
        directions_(request.input(kProjected).dims[2]),
        width_(request.input(kProjected).dims[3]),
        hidden_(hidden),
        front_(IsGru() ? 2 * hidden_ : width_) {}

  bool IsGru() const { return cell_ == Cell::kGru || cell_ == Cell::kGruLinearBeforeReset; }
  bool IsLstm() const { return cell_ == Cell::kLstm || cell_ == Cell::kLstmCoupled; }

  const Cell cell_;
  const bool reverse_;
  const std::int64_t steps_;
  const std::int64_t batch_;
  const std::int64_t directions_;
  const std::int64_t width_;  // Of all the gates together.
  const std::int64_t hidden_;
  const std::int64_t front_;  // The gates of a step's first matmul. A GRU's candidate follows.
};

// Every part reads all the weights, which pays only for several rows.
inline Cut CutBatch(std::int64_t batch, std::int64_t directions, const Context& context) {
  const std::int64_t wanted = CeilDiv(context.workers.threads(), directions);
  return Cut::AtMost(batch, CeilDiv(batch, std::clamp<std::int64_t>(batch / 4, 1, wanted)));
}

// An elementwise opcode of one or two operands.
template <class T>
class ElementLoop {
 public:
  explicit ElementLoop(Opcode opcode, float alpha = 0, float beta = 0)
      : function_(FindElementFunction<T>(opcode)), alpha_(alpha), beta_(beta) {}

  void operator()(const T* a, const T* b, T* out, std::int64_t count) const {
    function_(a, b, b, out, static_cast<size_t>(count), alpha_, beta_);
  }

 private:
  ElementFunction<T> function_;
  float alpha_;
  float beta_;
};

template <class T>
class Activator {
 public:
  Activator(Activation kind, float alpha, float beta)
      : kind_(kind), alpha_(alpha), beta_(beta), loop_(OpcodeFor(kind), alpha, beta) {}

  void operator()(const T* in, T* out, std::int64_t count) const {
    const auto each = [&](const T* from, auto formula) {
      std::transform(from, from + count, out, formula);
    };
    switch (kind_) {
      case Activation::kAffine:
        return each(in, [&](T x) { return alpha_ * x + beta_; });
      case Activation::kThresholdedRelu:
        return each(in, [&](T x) { return x > alpha_ ? x : 0; });
      case Activation::kElu:
        return each(in, [&](T x) { return x < 0 ? alpha_ * std::expm1(x) : x; });
      case Activation::kSoftsign:
        return each(in, [&](T x) { return x / (1 + std::abs(x)); });
      case Activation::kScaledTanh:
        each(in, [&](T x) { return beta_ * x; });
        loop_(out, out, out, count);
        return each(out, [&](T x) { return alpha_ * x; });
      default:
        return loop_(in, in, out, count);
    }
  }

  // Overwrites `in` with the derivative there. `out` holds the function's values.
  void Differentiate(T* in, const T* out, std::int64_t count) const {
    const auto each = [&](auto formula) { std::transform(in, in + count, out, in, formula); };
    switch (kind_) {
      case Activation::kRelu:
        return each([](T x, T) -> T { return x > 0 ? 1 : 0; });
      case Activation::kTanh:
        return each([](T, T y) { return 1 - y * y; });
      case Activation::kSigmoid:
        return each([](T, T y) { return y * (1 - y); });
      case Activation::kAffine:
        return each([&](T, T) { return alpha_; });
      case Activation::kLeakyRelu:
        return each([&](T x, T) { return x > 0 ? 1 : alpha_; });
      case Activation::kThresholdedRelu:
        return each([&](T x, T) -> T { return x > alpha_ ? 1 : 0; });
      case Activation::kScaledTanh:
        return each([&](T, T y) { return alpha_ == 0 ? 0 : beta_ * (alpha_ - y * y / alpha_); });
      case Activation::kHardSigmoid:
        return each([&](T, T y) { return y * (1 - y) > 0 ? alpha_ : 0; });
      case Activation::kElu:
        return each([&](T x, T y) { return x > 0 ? 1 : y + alpha_; });
      case Activation::kSoftsign:
        return each([](T, T y) { return (1 - std::abs(y)) * (1 - std::abs(y)); });
      case Activation::kSoftplus:
        return each([](T, T y) { return -std::expm1(-y); });
    }
  }

 private:
  static Opcode OpcodeFor(Activation kind) {
    if (kind == Activation::kRelu) return Opcode::kRelu;
    if (kind == Activation::kSigmoid) return Opcode::kSigmoid;
    if (kind == Activation::kLeakyRelu) return Opcode::kLeakyRelu;
    if (kind == Activation::kHardSigmoid) return Opcode::kHardSigmoid;
    return kind == Activation::kSoftplus ? Opcode::kSoftplus : Opcode::kTanh;
  }

  Activation kind_;
  T alpha_;
  T beta_;
  ElementLoop<T> loop_;
};

// For each use in each direction.
template <class T>
std::vector<Activator<T>> Activators(const Node& node) {
  const auto floats = [&](const char* name) {
    return std::get<std::vector<float>>(node.attributes.find(name)->second);
  };
  const Dims& kinds = node.Ints("activations");
  std::vector<Activator<T>> activators;
  for (size_t i = 0; i < kinds.size(); ++i)
    activators.emplace_back(static_cast<Activation>(kinds[i]), floats("alphas")[i],
                            floats("betas")[i]);
  return activators;
}

}  // namespace greenroom::cpu
