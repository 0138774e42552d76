// What a C host has to write before it can test anything: statuses, handles and a small graph.
#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>
#include <vector>

#include "session/c/greenroom.h"
#include "tests/support/expect.h"

namespace greenroom::test {

inline Status From(GrStatus* status) {
  if (status == nullptr) return {};
  Status copy(static_cast<StatusCode>(GrStatusCode(status)), GrStatusMessage(status));
  GrStatusFree(status);
  return copy;
}
inline void Must(GrStatus* status, std::source_location at = std::source_location::current()) {
  Ok(From(status), at);
}
inline void Refused(GrStatus* status, std::string_view part,
                    StatusCode code = StatusCode::kInvalidArgument) {
  Fails(From(status), code, {part});
}

template <class T, void (*kFree)(T*)>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { kFree(handle); }
  operator T*() const { return handle; }  // NOLINT(google-explicit-constructor)
  T* handle = nullptr;
};

struct FloatVector {
  std::vector<float> values;
  std::int64_t size = std::ssize(values);

  DLTensor tensor() { return {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size}; }
};

inline Numbers Take(DLManagedTensorVersioned* managed) {
  const auto* const data = static_cast<const float*>(managed->dl_tensor.data);
  Numbers values(data, data + managed->dl_tensor.shape[0]);
  CHECK(managed->version.major == DLPACK_MAJOR_VERSION);
  CHECK(managed->dl_tensor.strides[0] == 1);
  managed->deleter(managed);
  return values;
}

// A graph with the input "x" and the variable "total", both of two floats.
struct Rigging {
  explicit Rigging(const GrEngineOptions* options = nullptr) {
    Must(GrEngineCreate(options, &engine.handle));
    Must(GrBuilderCreate(&builder.handle));
    Must(GrBuilderInput(builder, "x", &input, &x));
    Must(GrBuilderVariable(builder, "total", &input, &total));
  }

  GrValue Op(const GrOp& op, const std::vector<GrValue>& inputs) const {
    GrValue result = 0;
    Must(GrBuilderOp(builder, &op, inputs.data(), inputs.size(), &result, 1));
    return result;
  }
  GrValue Accumulate() const {
    const GrValue sum = Op({sizeof(GrOp), "Add"}, {total, x});
    return Op({sizeof(GrOp), "ai.greenroom.Assign"}, {total, sum});
  }
  GrStatus* Compile(GrValue output, const GrCompileOptions* options = nullptr) {
    Must(GrBuilderOutput(builder, "y", output));
    Must(GrBuilderBuild(builder, &model.handle));
    return GrEngineCompile(engine, model, options, &session.handle);
  }
  Numbers Run(const GrRunOptions* options = nullptr) const {
    DLManagedTensorVersioned* output = nullptr;
    Must(GrSessionRun(session, &input, 1, options, &output, 1));
    return Take(output);
  }

  FloatVector data{{1, 2}};
  const DLTensor input = data.tensor();
  Owned<GrEngine, GrEngineFree> engine;
  Owned<GrBuilder, GrBuilderFree> builder;
  Owned<GrModel, GrModelFree> model;
  Owned<GrSession, GrSessionFree> session;
  GrValue x = 0;
  GrValue total = 0;
};

}  // namespace greenroom::test
