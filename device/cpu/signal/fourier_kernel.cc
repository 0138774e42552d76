// Discrete Fourier transforms of any length in O(n log n), for as many frames at once as a vector
// has lanes.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

#include "device/cpu/signal/signal_kernels.h"

namespace greenroom::cpu {
namespace {

// A length with a larger prime factor is cheaper as a convolution.
constexpr std::int64_t kLargestRadix = 61;

template <class V>
struct Complex {
  V re;
  V im;

  Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  Complex operator-(const Complex& other) const { return {re - other.re, im - other.im}; }
  template <class T>
  Complex operator*(const Complex<T>& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  template <class T>
  Complex Scaled(T factor) const {
    return {re * factor, im * factor};
  }
  Complex TimesI() const { return {-im, re}; }
  Complex Conjugate() const { return {re, -im}; }
};

// One value of each of several frames, in a vector that every processor has.
template <class T>
struct Lanes {
  using Vector [[gnu::vector_size(16)]] = T;
  static constexpr std::int64_t kCount = 16 / sizeof(T);
};
template <class T>
using Values = Complex<typename Lanes<T>::Vector>;

// exp(-2 pi i numerator / denominator)
template <class T>
Complex<T> Root(std::int64_t numerator, std::int64_t denominator) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(numerator % denominator) /
                       static_cast<double>(denominator);
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

// Small factors whose product is `length`, if it has no large one.
Dims Radices(std::int64_t length) {
  Dims radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (std::int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

// The forward transform. Its core is Stockham's, a pass for each factor of the length. A length
// with a large factor becomes Bluestein's convolution with a chirp, in a core of a power of two.
template <class T>
class Transform {
 public:
  explicit Transform(std::int64_t length) : length_(length), core_(length) {
    if (ElementCount(Radices(length)) != length)
      core_ = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
    radices_ = Radices(core_);
    roots_.resize(core_);
    for (std::int64_t i = 0; i < core_; ++i) roots_[i] = Root<T>(i, core_);
    if (core_ != length_) PrepareChirp();
  }

  std::int64_t buffer_size() const { return 2 * core_; }

  // The input starts the buffer. Returns where in the buffer the output is.
  const Values<T>* Run(Values<T>* buffer) const {
    if (core_ == length_) return RunCore(buffer, buffer + core_);
    for (std::int64_t i = 0; i < length_; ++i) buffer[i] = buffer[i] * chirp_[i];
    std::fill(buffer + length_, buffer + core_, Values<T>{});
    const Values<T>* const spectrum = RunCore(buffer, buffer + core_);
    // Between two conjugations the forward transform is the inverse one.
    for (std::int64_t i = 0; i < core_; ++i) buffer[i] = (spectrum[i] * filter_[i]).Conjugate();
    const Values<T>* const convolved = RunCore(buffer, buffer + core_);
    for (std::int64_t i = 0; i < length_; ++i) buffer[i] = convolved[i].Conjugate() * chirp_[i];
    return buffer;
  }

 private:
  void PrepareChirp() {
    std::vector<Values<T>> buffer(buffer_size());
    chirp_.resize(length_);
    for (std::int64_t i = 0; i < length_; ++i) {
      chirp_[i] = Root<T>(i * i, 2 * length_);
      buffer[i].re[0] = chirp_[i].re;
      buffer[i].im[0] = -chirp_[i].im;
      buffer[(core_ - i) % core_] = buffer[i];
    }
    const Values<T>* const spectrum = RunCore(buffer.data(), buffer.data() + core_);
    filter_.resize(core_);
    for (std::int64_t i = 0; i < core_; ++i) {
      filter_[i] =
          Complex<T>{spectrum[i].re[0], spectrum[i].im[0]}.Scaled(1 / static_cast<T>(core_));
    }
  }

  const Values<T>* RunCore(Values<T>* from, Values<T>* to) const {
    std::int64_t done = 1;  // The product of the radices so far.
    for (const std::int64_t radix : radices_) {
      const std::int64_t part = core_ / radix;
      for (std::int64_t first = 0; first < part; first += done) {
        const Pass pass{from + first, part, to + first * radix, done, first};
        if (radix == 4) {
          Fours(pass);
        } else if (radix == 2) {
          Twos(pass);
        } else {
          Odds(pass, radix);
        }
      }
      done *= radix;
      std::swap(from, to);
    }
    return from;
  }

  // `count` butterflies side by side. Each reads its values `stride` apart and writes them `count`
  // apart, the k-th one turned by root k * `turn`.
  struct Pass {
    const Values<T>* in;
    std::int64_t stride;
    Values<T>* out;
    std::int64_t count;
    std::int64_t turn;
  };

  void Twos(const Pass& p) const {
    const Complex<T> root = roots_[p.turn];
    for (std::int64_t i = 0; i < p.count; ++i) {
      p.out[i] = p.in[i] + p.in[i + p.stride];
      p.out[i + p.count] = (p.in[i] - p.in[i + p.stride]) * root;
    }
  }

  void Fours(const Pass& p) const {
    const Complex<T> roots[] = {roots_[p.turn], roots_[2 * p.turn], roots_[3 * p.turn]};
    for (std::int64_t i = 0; i < p.count; ++i) {
      const Values<T>* const in = p.in + i;
      const Values<T> even_sum = in[0] + in[2 * p.stride];
      const Values<T> even_gap = in[0] - in[2 * p.stride];
      const Values<T> odd_sum = in[p.stride] + in[3 * p.stride];
      const Values<T> odd_gap = (in[p.stride] - in[3 * p.stride]).TimesI();
      p.out[i] = even_sum + odd_sum;
      p.out[i + p.count] = (even_gap - odd_gap) * roots[0];
      p.out[i + 2 * p.count] = (even_sum - odd_sum) * roots[1];
      p.out[i + 3 * p.count] = (even_gap + odd_gap) * roots[2];
    }
  }

  // Outputs k and radix - k share their sums of cosines and of sines.
  void Odds(const Pass& p, std::int64_t radix) const {
    const std::int64_t half = radix / 2;
    Values<T> sums[kLargestRadix / 2 + 1];
    Values<T> gaps[kLargestRadix / 2 + 1];
    for (std::int64_t i = 0; i < p.count; ++i) {
      const Values<T>* const in = p.in + i;
      Values<T> total = in[0];
      for (std::int64_t j = 1; j <= half; ++j) {
        sums[j] = in[j * p.stride] + in[(radix - j) * p.stride];
        gaps[j] = in[j * p.stride] - in[(radix - j) * p.stride];
        total = total + sums[j];
      }
      p.out[i] = total;
      for (std::int64_t k = 1; k <= half; ++k) {
        Values<T> cosines = in[0];
        Values<T> sines{};
        for (std::int64_t j = 1, power = k; j <= half; ++j) {
          const Complex<T> root = roots_[power * p.stride];
          cosines = cosines + sums[j].Scaled(root.re);
          sines = sines + gaps[j].Scaled(root.im);
          power += power + k < radix ? k : k - radix;
        }
        p.out[i + k * p.count] = (cosines + sines.TimesI()) * roots_[k * p.turn];
        p.out[i + (radix - k) * p.count] =
            (cosines - sines.TimesI()) * roots_[(radix - k) * p.turn];
      }
    }
  }

  std::int64_t length_;
  std::int64_t core_;
  Dims radices_;
  std::vector<Complex<T>> roots_;
  std::vector<Complex<T>> chirp_;
  std::vector<Complex<T>> filter_;  // The chirp's spectrum, with the scale of the inverse.
};

// How frames lie in the kernel's input and output. An inverse transform conjugates both.
template <class T>
class Frames {
 public:
  explicit Frames(const KernelRequest& request)
      : in_(request.input(0).dims),
        out_(request.output().dims),
        length_(request.node.Int("length")),
        step_(request.node.Int("step")),
        inverse_(request.node.Int("inverse") != 0) {}

  std::int64_t count() const { return out_[0] * out_[1]; }

  // `to` starts as zeros.
  void Read(const LaunchArgs& args, std::int64_t frame, std::int64_t lane, Values<T>* to) const {
    const std::int64_t parts = in_[2];
    const T* const x = args.in<T>(0) + (frame / out_[1] * in_[1] + frame % out_[1] * step_) * parts;
    const T* const window = args.in<T>(1);
    const bool mirrors = out_[3] == 1;
    const std::int64_t taken = std::min(in_[1], mirrors ? length_ / 2 + 1 : length_);
    const T sign = inverse_ ? -1 : 1;
    for (std::int64_t i = 0; i < taken; ++i) {
      const T weight = window != nullptr ? window[i] : 1;
      to[i].re[lane] = x[i * parts] * weight;
      if (parts == 2 && !(mirrors && IsOwnMirror(i))) to[i].im[lane] = x[2 * i + 1] * weight * sign;
      if (!mirrors || IsOwnMirror(i)) continue;
      to[length_ - i].re[lane] = to[i].re[lane];
      to[length_ - i].im[lane] = -to[i].im[lane];
    }
  }

  void Write(const Values<T>* from, std::int64_t lane, const LaunchArgs& args,
             std::int64_t frame) const {
    const std::int64_t bins = out_[2];
    const std::int64_t parts = out_[3];
    T* const y = args.out<T>() + frame * bins * parts;
    const T scale = inverse_ ? 1 / static_cast<T>(length_) : 1;
    const bool real = in_[2] == 1;
    for (std::int64_t i = 0; i < bins; ++i) {
      y[i * parts] = from[i].re[lane] * scale;
      // A real signal's spectrum is real there, whatever has been rounded on the way.
      if (parts == 2)
        y[2 * i + 1] = real && IsOwnMirror(i) ? 0 : from[i].im[lane] * (inverse_ ? -scale : scale);
    }
  }

 private:
  bool IsOwnMirror(std::int64_t bin) const { return bin == 0 || 2 * bin == length_; }

  Dims in_;
  Dims out_;
  std::int64_t length_;
  std::int64_t step_;
  bool inverse_;
};

template <class T>
BuiltKernel BuildFourier(const KernelRequest& request, const Context& context) {
  constexpr std::int64_t kLanes = Lanes<T>::kCount;
  const std::int64_t length = request.node.Int("length");
  Transform<T> transform(length);
  const Frames<T> frames(request);
  const std::int64_t groups = CeilDiv(frames.count(), kLanes);
  const std::int64_t size = transform.buffer_size();
  KernelPlan plan = DensePlan(request, "mixed radix");
  const WorkSplit split(context, groups,
                        static_cast<double>(groups) * static_cast<double>(size) * std::log2(size),
                        plan);
  plan.workspace = Bytes(split.parts() * size * sizeof(Values<T>));
  return MakeKernel(std::move(plan), [=, transform = std::move(transform)](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t group) {
      Values<T>* const buffer = static_cast<Values<T>*>(args.workspace) + part * size;
      const std::int64_t first = group * kLanes;
      const std::int64_t lanes = std::min(frames.count() - first, std::int64_t{kLanes});
      std::fill_n(buffer, length, Values<T>{});
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        frames.Read(args, first + lane, lane, buffer);
      const Values<T>* const result = transform.Run(buffer);
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        frames.Write(result, lane, args, first + lane);
    });
    return Status();
  });
}

}  // namespace

KernelDef FourierKernel() {
  return {TakesWideFloat, BuildFloat<BuildFourier<float>, BuildFourier<double>>};
}

}  // namespace greenroom::cpu
