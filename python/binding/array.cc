#include "python/binding/array.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

struct Spelling {
  DType dtype;
  DLDataTypeCode code;
  const char* format;
};

constexpr Spelling kSpellings[] = {
    {DType::kFloat32, kDLFloat, "f"},
    {DType::kInt64, kDLInt, "l"},
    {DType::kBool, kDLBool, "?"},
    {DType::kFloat64, kDLFloat, "d"},
    {DType::kFloat16, kDLFloat, "e"},
    {DType::kInt32, kDLInt, "i"},
    {DType::kInt16, kDLInt, "h"},
    {DType::kInt8, kDLInt, "b"},
    {DType::kUint64, kDLUInt, "L"},
    {DType::kUint32, kDLUInt, "I"},
    {DType::kUint16, kDLUInt, "H"},
    {DType::kUint8, kDLUInt, "B"},
    {DType::kBFloat16, kDLBfloat, nullptr},
    {DType::kFloat8E4M3Fn, kDLFloat8_e4m3fn, nullptr},
    {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz, nullptr},
    {DType::kFloat8E5M2, kDLFloat8_e5m2, nullptr},
    {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz, nullptr},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu, nullptr},
    // DLPack's types of 4 and 2 bits are packed, and ours take a byte each.
    {DType::kFloat4E2M1, kDLOpaqueHandle, nullptr},
    {DType::kInt4, kDLOpaqueHandle, nullptr},
    {DType::kUint4, kDLOpaqueHandle, nullptr},
    {DType::kInt2, kDLOpaqueHandle, nullptr},
    {DType::kUint2, kDLOpaqueHandle, nullptr},
    {DType::kString, kDLOpaqueHandle, nullptr}};

const Spelling& SpellingOf(DType dtype) {
  return *std::ranges::find(kSpellings, dtype, &Spelling::dtype);
}

Result<DType> FromName(std::string_view name) {
  for (const Spelling& spelling : kSpellings) {
    if (NameOf(spelling.dtype) == name) return spelling.dtype;
  }
  return Unsupported("the element type {} is not supported", Quoted(name));
}

Result<DType> FromDLPack(DLDataType type) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.code == kDLOpaqueHandle) continue;
    if (spelling.code == type.code && SizeOf(spelling.dtype) * 8 == type.bits && type.lanes == 1)
      return spelling.dtype;
  }
  return Unsupported("its element type (DLPack code {}, {} bits) is not supported", type.code,
                     type.bits * type.lanes);
}

Result<DType> FromBufferFormat(const Py_buffer& buffer) {
  std::string_view format = buffer.format == nullptr ? "B" : buffer.format;
  if (format.starts_with('>') || format.starts_with('!'))
    return Unsupported("it is big-endian; convert it with astype");
  if (format.find_first_of("<=@") == 0) format.remove_prefix(1);
  if (format == "q" || format == "Q") format = format == "q" ? "l" : "L";
  for (const Spelling& spelling : kSpellings) {
    if (spelling.format != nullptr && spelling.format == format)
      return FromDLPack({static_cast<std::uint8_t>(spelling.code),
                         static_cast<std::uint8_t>(buffer.itemsize * 8), 1});
  }
  return Unsupported("its element type (buffer format {}) is not supported", Quoted(format));
}

// `strides` is null for a dense tensor.
Result<Tensor> Borrow(void* data, DType dtype, int rank, const std::int64_t* dims,
                      const std::int64_t* strides, std::int64_t stride_unit) {
  if (rank < 0) return InvalidArgument("its rank is negative");
  TensorType type{dtype, Dims(dims, dims + rank)};
  GR_TRY(type.Check());
  const bool empty = ElementCount(type.dims) == 0;
  if (data == nullptr && !empty) return InvalidArgument("it has no memory");
  Layout layout = Layout::Dense(std::move(type.dims));
  for (int axis = 0; strides != nullptr && !empty && axis < rank; ++axis) {
    if (dims[axis] == 1) continue;
    if (strides[axis] % stride_unit != 0)
      return Unsupported("its strides are not whole elements; pass a copy");
    layout.strides[axis] = strides[axis] / stride_unit;
  }
  return Tensor(dtype, std::move(layout), Borrowed(data));
}

Result<Array> FromBuffer(nb::handle source) {
  struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() {
      WithGil([this] { PyBuffer_Release(this); });
    }
  };
  const auto buffer = std::make_shared<Buffer>();
  DType dtype = DType::kFloat32;
  if (PyObject_GetBuffer(source.ptr(), buffer.get(), PyBUF_RECORDS_RO) == 0) {
    GR_ASSIGN(dtype, FromBufferFormat(*buffer));
  } else {
    // NumPy cannot name the types that ml_dtypes adds.
    PyErr_Clear();
    const nb::str name(nb::getattr(source, "dtype", nb::none()));
    GR_ASSIGN(dtype, FromName(name.c_str()));
    if (dtype == DType::kString) return Unsupported("strings must be in a NumPy array");
    const nb::object bits = source.attr("view")(Format("u{}", SizeOf(dtype)).c_str());
    if (PyObject_GetBuffer(bits.ptr(), buffer.get(), PyBUF_RECORDS_RO) < 0)
      throw nb::python_error();
  }
  GR_ASSIGN(Tensor tensor, Borrow(buffer->buf, dtype, buffer->ndim, buffer->shape, buffer->strides,
                                  buffer->itemsize));
  return Array{.tensor = std::move(tensor), .read_only = buffer->readonly != 0, .owner = buffer};
}

// Takes over `managed`, whatever the outcome.
template <class Managed>
Result<Array> FromManaged(Managed* managed) {
  Array array{.owner = std::shared_ptr<Managed>(managed, [](Managed* owned) {
                if (owned->deleter != nullptr && Py_IsInitialized() != 0) owned->deleter(owned);
              })};
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      return Unsupported("it uses version {} of DLPack", managed->version.major);
    array.read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& tensor = managed->dl_tensor;
  if (const DLDeviceType kind = tensor.device.device_type;
      kind == kDLCUDA || kind == kDLCUDAManaged) {
    array.device = {kDLCUDA, tensor.device.device_id};
    // The legacy default stream, which AskForCapsule has the producer order its work with.
    array.stream = nullptr;
  } else if (kind != kDLCPU && kind != kDLCUDAHost) {
    return Unsupported("its device (DLPack type {}) is not supported", static_cast<int>(kind));
  }
  GR_ASSIGN(const DType dtype, FromDLPack(tensor.dtype));
  void* const data =
      tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  GR_ASSIGN(array.tensor, Borrow(data, dtype, tensor.ndim, tensor.shape, tensor.strides, 1));
  return array;
}

Result<Array> FromCapsule(nb::handle capsule) {
  const auto take = [&](const char* name, const char* used) -> void* {
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    void* const managed = PyCapsule_GetPointer(capsule.ptr(), name);
    PyCapsule_SetName(capsule.ptr(), used);
    return managed;
  };
  if (void* const managed = take("dltensor", "used_dltensor"))
    return FromManaged(static_cast<DLManagedTensor*>(managed));
  if (void* const managed = take("dltensor_versioned", "used_dltensor_versioned"))
    return FromManaged(static_cast<DLManagedTensorVersioned*>(managed));
  return InvalidArgument("it is not an unused DLPack capsule");
}

// The table of C functions that a producer may offer. It saves a call of __dlpack__, which PyTorch
// writes in Python.
const DLPackExchangeAPI* ExchangeApi(nb::handle source) {
  static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(source.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* const api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

Result<Array> FromExchangeApi(const DLPackExchangeAPI& api, nb::handle source) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(source.ptr(), &managed) != 0)
    throw nb::python_error();
  GR_ASSIGN(Array array, FromManaged(managed));
  if (array.stream && api.current_work_stream(kDLCUDA, array.device.device_id, &*array.stream) != 0)
    throw nb::python_error();
  return array;
}

nb::object AskForCapsule(nb::handle producer) {
  constexpr int kLegacyDefaultStream = 1;
  nb::dict options;
  if (nb::hasattr(producer, "__dlpack_device__")) {
    const auto kind = nb::cast<int>(nb::int_(producer.attr("__dlpack_device__")()[0]));
    if (kind == kDLCUDA || kind == kDLCUDAManaged) options["stream"] = kLegacyDefaultStream;
  }
  try {
    return producer.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
        **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return producer.attr("__dlpack__")(**options);
}

}  // namespace

Result<Array> Import(nb::handle source) {
  if (PyCapsule_CheckExact(source.ptr())) return FromCapsule(source);
  if (nb::isinstance<Array>(source)) return nb::cast<const Array&>(source);
  if (PyObject_CheckBuffer(source.ptr()) != 0) {
    Result<Array> array = FromBuffer(source);
    if (array.ok() || !nb::hasattr(source, "__dlpack__") || nb::hasattr(source, "strides"))
      return array;
  }
  if (const DLPackExchangeAPI* const api = ExchangeApi(source))
    return FromExchangeApi(*api, source);
  if (nb::hasattr(source, "__dlpack__")) return FromCapsule(AskForCapsule(source));
  return InvalidArgument("expected a NumPy array or a DLPack tensor, and got {}",
                         Quoted(nb::inst_name(source).c_str()));
}

Result<Tensor> ImportToKeep(nb::handle source) {
  GR_ASSIGN(Array array, Import(source));
  if (!array.on_host())
    return InvalidArgument("the tensor must be on the host, and is on {}",
                           MemoryName(array.device));
  if (array.owner == nullptr) return std::move(array.tensor);
  Layout layout = array.tensor.layout();
  layout.offset = 0;
  return Tensor(array.tensor.dtype(), std::move(layout), {array.owner, array.tensor.data()});
}

nb::list Export(std::vector<Tensor> tensors) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(Array{std::move(tensor)});
  return arrays;
}

DType ParseDType(std::string_view name) { return Check(FromName(name)); }

DLDataType ToDLPack(DType dtype) {
  if (SpellingOf(dtype).code == kDLOpaqueHandle)
    throw nb::buffer_error(Format("DLPack cannot hold {}; use numpy()", NameOf(dtype)).c_str());
  return {static_cast<std::uint8_t>(SpellingOf(dtype).code),
          static_cast<std::uint8_t>(SizeOf(dtype) * 8), 1};
}

const char* BufferFormat(DType dtype) { return SpellingOf(dtype).format; }

DLDevice MemoryOf(std::string_view device) {
  const size_t colon = device.find(':');
  if (device.substr(0, colon) != "cuda") return kHost;
  DLDevice memory{kDLCUDA, 0};
  if (colon != std::string_view::npos)
    std::from_chars(device.data() + colon + 1, device.data() + device.size(), memory.device_id);
  return memory;
}

std::string MemoryName(DLDevice device) {
  return device.device_type == kDLCPU ? "cpu" : Format("cuda:{}", device.device_id);
}

nb::tuple ToTuple(const Dims& dims) {
  nb::list list;
  for (const std::int64_t dim : dims) list.append(dim);
  return nb::tuple(list);
}

}  // namespace greenroom::python
