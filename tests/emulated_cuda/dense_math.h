// What the stand-ins for cuBLASLt and cuDNN compute with: strided device tensors read into packed
// float32, and back. Only the operation that is executing may touch a tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace greenroom::cuda::emulated {

enum class Number : std::uint8_t { kFloat32, kFloat16, kBFloat16 };

inline std::size_t SizeOf(Number type) { return type == Number::kFloat32 ? 4 : 2; }

struct DeviceTensor {
  // The last axis varies fastest in the values.
  std::vector<float> Read(bool as_tf32 = false) const;
  void Write(const std::vector<float>& values) const;

  std::uintptr_t address = 0;
  Number type = Number::kFloat32;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;  // In elements.
};

// Scratch memory of a library. Filling it shows if it is missing, or shared with other work.
struct Workspace {
  void Fill() const;

  std::uintptr_t address = 0;
  std::size_t size = 0;
};

// Adds a[m, k] times b[k, n] to sum[m, n]. All are packed by rows.
void AddProduct(const float* a, const float* b, float* sum, std::int64_t m, std::int64_t n,
                std::int64_t k);

}  // namespace greenroom::cuda::emulated
