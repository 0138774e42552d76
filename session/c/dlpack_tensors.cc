#include "session/c/dlpack_tensors.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "device/cpu/cpu_backend.h"
#include "device/cuda/cuda_backend.h"

namespace greenroom::c {
namespace {

constexpr std::pair<DType, DLDataTypeCode> kCodes[] = {{DType::kFloat32, kDLFloat},
                                                       {DType::kFloat64, kDLFloat},
                                                       {DType::kFloat16, kDLFloat},
                                                       {DType::kBFloat16, kDLBfloat},
                                                       {DType::kBool, kDLBool},
                                                       {DType::kInt8, kDLInt},
                                                       {DType::kInt16, kDLInt},
                                                       {DType::kInt32, kDLInt},
                                                       {DType::kInt64, kDLInt},
                                                       {DType::kUint8, kDLUInt},
                                                       {DType::kUint16, kDLUInt},
                                                       {DType::kUint32, kDLUInt},
                                                       {DType::kUint64, kDLUInt},
                                                       {DType::kFloat8E4M3Fn, kDLFloat8_e4m3fn},
                                                       {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz},
                                                       {DType::kFloat8E5M2, kDLFloat8_e5m2},
                                                       {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz},
                                                       {DType::kFloat8E8M0, kDLFloat8_e8m0fnu}};

Result<DType> DTypeFrom(DLDataType type) {
  for (const auto& [dtype, code] : kCodes) {
    if (type.code == code && type.bits == 8 * SizeOf(dtype) && type.lanes == 1) return dtype;
  }
  return Unsupported("there is no element type with DLPack's code {}, {} bits and {} lanes",
                     type.code, type.bits, type.lanes);
}

// So that no position of an element overflows.
Status CheckStrides(const Layout& layout) {
  const auto most = static_cast<std::int64_t>(kMaxTensorBytes.count());
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.dims[axis] < 2) continue;
    const std::int64_t limit = most / (layout.dims[axis] - 1);
    if (layout.strides[axis] > limit || layout.strides[axis] < -limit) {
      return InvalidArgument("the strides {} reach past any memory", ToString(layout.strides));
    }
  }
  return {};
}

struct ExportedTensor {
  Tensor tensor;
  DLManagedTensorVersioned managed;
};

}  // namespace

DLDevice DeviceOf(const std::string& name) {
  const Result<DeviceName> device = DeviceName::Parse(name);
  if (!device.ok() || device->backend == kCpuBackend) return kHost;
  return {device->backend == kCudaBackend ? kDLCUDA : kDLExtDev, device->id};
}

bool OnHost(const DLTensor& tensor) {
  // Zero is no device, and what a struct has if the field is left alone.
  const auto type = static_cast<int>(tensor.device.device_type);
  return type == 0 || type == kDLCPU || type == kDLCUDAHost;
}

Result<TensorType> DeclaredType(const DLTensor& tensor) {
  GR_ASSIGN(const DType dtype, DTypeFrom(tensor.dtype));
  if (tensor.ndim < 0 || std::cmp_greater(tensor.ndim, kMaxRank))
    return InvalidArgument("ndim is {}, and must be from 0 to {}", tensor.ndim, kMaxRank);
  if (tensor.ndim > 0 && tensor.shape == nullptr) return InvalidArgument("the shape is null");
  return TensorType{dtype, Dims(tensor.shape, tensor.shape + tensor.ndim)};
}

Result<Tensor> Borrow(const DLTensor& tensor, const std::shared_ptr<void>& owner) {
  GR_ASSIGN(TensorType type, DeclaredType(tensor));
  GR_TRY(type.Check());
  Layout layout = Layout::Dense(std::move(type.dims));
  if (tensor.strides != nullptr) {
    std::copy_n(tensor.strides, tensor.ndim, layout.strides.begin());
    GR_TRY(CheckStrides(layout));
  }
  if (Bytes(tensor.byte_offset) > kMaxTensorBytes)
    return InvalidArgument("the byte offset {} reaches past any memory", tensor.byte_offset);
  auto* const base = static_cast<std::byte*>(tensor.data);
  void* const first = base == nullptr ? nullptr : base + tensor.byte_offset;
  return Tensor(type.dtype, std::move(layout), {owner, first});
}

Result<Tensor> BorrowFromHost(const DLTensor& tensor) {
  if (!OnHost(tensor)) return InvalidArgument("the tensor must be on the host");
  GR_ASSIGN(Tensor borrowed, Borrow(tensor));
  if (tensor.data == nullptr && borrowed.size() > 0)
    return InvalidArgument("the tensor's data is null");
  return borrowed;
}

DLTensor Describe(DType dtype, const Dims& dims, const Dims* strides, DLDevice device) {
  const auto* const row = std::ranges::find(kCodes, dtype, [](const auto& r) { return r.first; });
  // DLPack's types of 4 and 2 bits are packed, and ours take a byte each.
  const DLDataTypeCode code = row == std::end(kCodes) ? kDLOpaqueHandle : row->second;
  return {
      .device = device,
      .ndim = static_cast<std::int32_t>(dims.size()),
      .dtype = {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * SizeOf(dtype)), 1},
      .shape = const_cast<std::int64_t*>(dims.data()),
      .strides = strides == nullptr ? nullptr : const_cast<std::int64_t*>(strides->data())};
}

Exported Export(Tensor tensor, DLDevice device) {
  auto* const holder = new ExportedTensor;
  holder->tensor = std::move(tensor);
  const Tensor& held = holder->tensor;
  holder->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = holder,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            delete static_cast<ExportedTensor*>(self->manager_ctx);
          },
      .dl_tensor = Describe(held.dtype(), held.dims(), &held.layout().strides, device)};
  holder->managed.dl_tensor.data = held.data();
  return Exported(&holder->managed);
}

}  // namespace greenroom::c
