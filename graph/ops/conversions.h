// The steps that casts and the quantised ops share. They fail as Emitter does.
#pragma once

#include <cstdint>
#include <vector>

#include "base/status.h"
#include "graph/ir/emitter.h"
#include "graph/kernel_ops/storage_types.h"

namespace greenroom {

// The type that ONNX gives `number`.
Result<DType> ElementType(std::int64_t number);

// As Emitter::Cast, and from and to storage types too.
ValueId Converted(Emitter& emit, ValueId x, DType to, Encoding encoding = {});

enum class Weights : std::uint8_t { kStaySmall, kFold };

// (x - zero_point) * scale, computed in float32. Either of the two may be left out.
ValueId Dequantized(Emitter& emit, ValueId x, ValueId zero_point, ValueId scale, DType output,
                    Weights weights = Weights::kStaySmall);

// The result of `steps` on `inputs`, which is rounded if `output` is an integer, moved by
// `zero_point` if there is one, and held within the range of `output`. Each step combines the
// result so far, at first input 0, with the next input. All of it computes in `compute`.
ValueId Quantized(Emitter& emit, const std::vector<Opcode>& steps, std::vector<ValueId> inputs,
                  ValueId zero_point, DType compute, DType output, Encoding encoding = {});

}  // namespace greenroom
