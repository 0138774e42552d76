#include "python/binding/python_kernels.h"

#include <nanobind/stl/string.h>

#include "base/errors.h"
#include "python/binding/array.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

// A run reports only its first failure, so nobody comes for the others.
constexpr size_t kMostFailuresKept = 16;

struct KernelCall {
  nb::handle kernel;
  nb::handle failures;
  DLDevice device;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;

  nb::list Lend(const std::vector<TensorType>& types, std::span<void* const> addresses,
                bool read_only) const {
    nb::list arrays;
    for (size_t i = 0; i < types.size(); ++i) {
      arrays.append(Array{{types[i].dtype, Layout::Dense(types[i].dims), Borrowed(addresses[i])},
                          device,
                          read_only});
    }
    return arrays;
  }

  Status Record(const nb::python_error& error) const {
    // The frames' variables point into memory that is valid only during the call.
    const nb::object clear_frames = nb::module_::import_("traceback").attr("clear_frames");
    if (const nb::object frames = error.traceback(); frames.is_valid()) clear_frames(frames);
    const std::string message = DescribeException(error);
    auto kept = nb::borrow<nb::list>(failures);
    if (kept.size() == kMostFailuresKept) nb::del(kept[0]);
    kept.append(nb::make_tuple(message, error.value()));
    return {StatusCode::kFailed, message};
  }

  Status operator()(const CustomLaunch& launch) const {
    Status status;
    const bool called = WithGil([&] {
      try {
        kernel(Lend(inputs, launch.inputs, /*read_only=*/true),
               Lend(outputs, launch.outputs, /*read_only=*/false),
               reinterpret_cast<std::uintptr_t>(launch.stream));
      } catch (const nb::python_error& error) {
        status = CatchExceptions([&] { return Record(error); });
      }
    });
    return called ? status : Unavailable("Python has exited");
  }
};

}  // namespace

void PythonKernels::Attach(CustomOp& op, nb::callable kernel, std::vector<TensorType> outputs) {
  KernelCall call{kernel, failures_, MemoryOf(op.backend), {}, std::move(outputs)};
  callables_.append(std::move(kernel));
  op.backend = op.backend.substr(0, op.backend.find(':'));
  op.prepare = [call = std::move(call)](const std::vector<TensorType>& inputs, const Attributes&) {
    KernelCall bound = call;
    bound.inputs = inputs;
    return CustomKernel{.outputs = call.outputs, .launch = std::move(bound)};
  };
}

void PythonKernels::Raise(const Status& error) const {
  for (size_t i = failures_.size(); i-- > 0;) {
    const nb::object failure = failures_[i];
    if (error.message().find(nb::cast<std::string>(failure[0])) == std::string_view::npos) continue;
    PySequence_DelItem(failures_.ptr(), static_cast<Py_ssize_t>(i));
    const nb::object cause = failure[1];
    if (nb::isinstance(cause, PyExc_Exception)) python::Raise(error, cause);
    // KeyboardInterrupt and its like are not errors of the run.
    PyErr_SetObject(cause.type().ptr(), cause.ptr());
    throw nb::python_error();
  }
  python::Raise(error);
}

int PythonKernels::Traverse(visitproc visit, void* arg) const {
  Py_VISIT(callables_.ptr());
  Py_VISIT(failures_.ptr());
  return 0;
}

}  // namespace greenroom::python
