// Lends an Array to Python, through DLPack and the buffer protocol.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/errors.h"
#include "python/binding/array.h"
#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// Consumers take a null pointer for an error, even when there are no elements.
void* AddressOf(const Tensor& tensor) {
  alignas(64) static constexpr std::byte kNothing{};
  return tensor.data() != nullptr ? tensor.data() : const_cast<std::byte*>(&kNothing);
}

template <class Managed>
nb::object ToCapsule(const Array& array) {
  static constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  struct Loan {
    Array array;
    Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below.
  };
  auto loan = std::make_unique<Loan>(array);
  Managed& managed = loan->managed;
  const Layout& layout = loan->array.tensor.layout();
  managed.dl_tensor = {.data = array.on_host() ? AddressOf(array.tensor) : array.tensor.data(),
                       .device = array.device,
                       .ndim = static_cast<int>(layout.rank()),
                       .dtype = ToDLPack(array.tensor.dtype()),
                       .shape = const_cast<std::int64_t*>(layout.dims.data()),
                       .strides = const_cast<std::int64_t*>(layout.strides.data())};
  managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  if constexpr (kVersioned) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = array.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  }
  PyObject* const capsule = PyCapsule_New(&managed, kName, [](PyObject* self) {
    // A consumer renames the capsule when it takes over.
    if (PyCapsule_IsValid(self, kName) == 0) return;
    const nb::error_scope keep_pending_error;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kName));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.manager_ctx = loan.release();
  return nb::steal(capsule);
}

// There is no stream to wait for: a run has ended when its results reach Python.
nb::object Dlpack(const Array& array, nb::handle /*stream*/,
                  std::optional<std::pair<int, int>> max_version,
                  std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  if (device && *device != std::pair<int, int>(array.device.device_type, array.device.device_id))
    throw nb::buffer_error("the tensor lies on another device");
  const auto lend = max_version && max_version->first >= 1 ? ToCapsule<DLManagedTensorVersioned>
                                                           : ToCapsule<DLManagedTensor>;
  if (!copy.value_or(false)) return lend(array);
  if (!array.on_host()) throw nb::buffer_error("a tensor on a GPU cannot be copied here");
  return lend({Check(array.tensor.Clone())});
}

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) {
  const auto refuse = [&](const char* reason) {
    buffer->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, reason);
    return -1;
  };
  const auto asks = [&](int wanted) { return (flags & wanted) == wanted; };
  if (!nb::inst_ready(self)) return refuse("the tensor is not initialised");
  const Array& array = *nb::inst_ptr<Array>(self);
  const Layout& layout = array.tensor.layout();
  const char* const format = BufferFormat(array.tensor.dtype());
  if (!array.on_host()) return refuse("the tensor is on a GPU");
  if (format == nullptr) return refuse("a buffer cannot hold the types of ml_dtypes");
  if (array.read_only && asks(PyBUF_WRITABLE)) return refuse("the tensor is read-only");
  const bool wants_dense =
      !asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS) || asks(PyBUF_ANY_CONTIGUOUS);
  if ((wants_dense && !layout.IsDense()) || asks(PyBUF_F_CONTIGUOUS))
    return refuse("the tensor is not in that order");

  auto* const strides = new (std::nothrow) Py_ssize_t[layout.rank() + 1];
  if (strides == nullptr) return refuse("the host is out of memory");
  const auto item = static_cast<Py_ssize_t>(SizeOf(array.tensor.dtype()));
  for (size_t axis = 0; axis < layout.rank(); ++axis) strides[axis] = layout.strides[axis] * item;
  *buffer = {.buf = AddressOf(array.tensor),
             .obj = Py_NewRef(self),
             .len = array.tensor.size() * item,
             .itemsize = item,
             .readonly = array.read_only,
             .ndim = asks(PyBUF_ND) ? static_cast<int>(layout.rank()) : 1,
             .format = asks(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
             .shape = asks(PyBUF_ND) ? const_cast<Py_ssize_t*>(layout.dims.data()) : nullptr,
             .strides = asks(PyBUF_STRIDES) ? strides : nullptr,
             .internal = strides};
  return 0;
}

void ReleaseBuffer(PyObject* /*self*/, Py_buffer* buffer) {
  delete[] static_cast<Py_ssize_t*>(buffer->internal);
}

nb::object ToNumpy(nb::pointer_and_handle<Array> self, nb::handle asarray) {
  const Array& array = *self.p;
  if (!array.on_host())
    Raise(InvalidArgument("NumPy cannot view a tensor on {}", MemoryName(array.device)));
  const DType dtype = array.tensor.dtype();
  if (BufferFormat(dtype) != nullptr) return asarray(self.h);
  if (dtype == DType::kString) {
    return asarray(array.tensor.ToStrings(), "dtype"_a = "O")
        .attr("reshape")(ToTuple(array.tensor.dims()));
  }
  Layout layout = array.tensor.layout();
  layout.offset = 0;
  Array bits{.tensor = {SizeOf(dtype) == 2 ? DType::kUint16 : DType::kUint8, std::move(layout),
                        Borrowed(array.tensor.data())},
             .read_only = array.read_only,
             .owner = std::make_shared<Array>(array)};
  const std::string name(NameOf(dtype));
  const nb::object type = nb::module_::import_("ml_dtypes").attr(name.c_str());
  return asarray(std::move(bits)).attr("view")(type);
}

}  // namespace

void BindTensor(nb::module_& module) {
  static const PyType_Slot kSlots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(ReleaseBuffer)},
      {0, nullptr}};
  const nb::handle asarray = nb::object(nb::module_::import_("numpy").attr("asarray")).release();
  nb::class_<Array>(module, "Tensor", nb::type_slots(kSlots), nb::is_final())
      .def(
          "__init__",
          [](Array* self, nb::handle source) { new (self) Array(Check(Import(source))); },
          "source"_a.none())
      .def_static("from_strings",
                  [](const Dims& shape, const std::vector<nb::bytes>& encoded) {
                    std::vector<std::string> strings;
                    strings.reserve(encoded.size());
                    for (const nb::bytes& text : encoded)
                      strings.emplace_back(text.c_str(), text.size());
                    return Array{Check(Tensor::FromStrings(shape, std::move(strings)))};
                  })
      .def_prop_ro("dtype", [](const Array& self) { return NameOf(self.tensor.dtype()); })
      .def_prop_ro("shape", [](const Array& self) { return ToTuple(self.tensor.dims()); })
      .def_prop_ro("strides",
                   [](const Array& self) { return ToTuple(self.tensor.layout().strides); })
      .def_prop_ro(
          "address",
          [](const Array& self) { return reinterpret_cast<std::uintptr_t>(self.tensor.data()); })
      .def("numpy",
           [asarray](nb::pointer_and_handle<Array> self) { return ToNumpy(self, asarray); })
      .def("capsule", ToCapsule<DLManagedTensor>)
      .def("__dlpack__", Dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Array& self) {
             return std::pair<int, int>(self.device.device_type, self.device.device_id);
           })
      .def("__repr__", [](const Array& self) {
        return nb::str("<Tensor {} on {}>")
            .format(self.tensor.type().ToString().c_str(), MemoryName(self.device).c_str());
      });
}

}  // namespace greenroom::python
