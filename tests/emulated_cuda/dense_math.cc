#include "tests/emulated_cuda/dense_math.h"

#include "tests/emulated_cuda/address_space.h"
#include "tests/emulated_cuda/device_access.h"
#include "tests/emulated_cuda/float_formats.h"

namespace greenroom::cuda::emulated {
namespace {

std::size_t CountOf(const DeviceTensor& tensor) {
  std::size_t count = 1;
  for (const std::int64_t size : tensor.sizes) count *= size;
  return count;
}

// Calls `visit(address, step, first, length)` for each line along the last axis.
template <class Visit>
void ForEachLine(const DeviceTensor& tensor, const Visit& visit) {
  const std::size_t count = CountOf(tensor);
  const std::size_t length = tensor.sizes.back();
  const std::size_t element = SizeOf(tensor.type);
  for (std::size_t first = 0; first < count; first += length) {
    std::size_t rest = first / length;
    Address address = tensor.address;
    for (std::size_t axis = tensor.sizes.size() - 1; axis-- > 0;) {
      address += rest % tensor.sizes[axis] * tensor.strides[axis] * element;
      rest /= tensor.sizes[axis];
    }
    visit(address, tensor.strides.back() * element, first, length);
  }
}

}  // namespace

std::vector<float> DeviceTensor::Read(bool as_tf32) const {
  std::vector<float> values(CountOf(*this));
  ForEachLine(*this, [&](Address at, std::size_t step, std::size_t first, std::size_t length) {
    if (type == Number::kFloat32 && step == sizeof(float)) {
      return ReadDevice(&values[first], at, length * step, step);
    }
    for (std::size_t i = first; i < first + length; ++i, at += step) {
      if (type == Number::kFloat32) {
        values[i] = LoadDevice<float>(at);
      } else {
        const auto bits = LoadDevice<std::uint16_t>(at);
        values[i] = type == Number::kFloat16 ? Float16BitsToFloat(bits) : BFloat16BitsToFloat(bits);
      }
    }
  });
  if (as_tf32) {
    for (float& value : values) value = RoundToTf32(value);
  }
  return values;
}

void DeviceTensor::Write(const std::vector<float>& values) const {
  ForEachLine(*this, [&](Address at, std::size_t step, std::size_t first, std::size_t length) {
    for (std::size_t i = first; i < first + length; ++i, at += step) {
      if (type == Number::kFloat32) {
        StoreDevice(at, values[i]);
      } else {
        StoreDevice(at, type == Number::kFloat16 ? FloatToFloat16Bits(values[i])
                                                 : FloatToBFloat16Bits(values[i]));
      }
    }
  });
}

void Workspace::Fill() const {
  const std::vector<std::byte> poison(size, std::byte{kPoison});
  WriteDevice(address, poison.data(), size);
}

void AddProduct(const float* __restrict a, const float* __restrict b, float* __restrict sum,
                std::int64_t m, std::int64_t n, std::int64_t k) {
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t i = 0; i < k; ++i) {
      const float factor = a[row * k + i];
      for (std::int64_t j = 0; j < n; ++j) sum[row * n + j] += factor * b[i * n + j];
    }
  }
}

}  // namespace greenroom::cuda::emulated
