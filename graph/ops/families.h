// The built-in op definitions, a file for each family.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/op_def.h"

namespace greenroom {

// The name of an op in the domain ai.greenroom.
inline std::string OwnOpName(std::string_view name) { return "ai.greenroom." + std::string(name); }

// And in ai.onnx.ml.
inline std::string MlOpName(std::string_view name) { return "ai.onnx.ml." + std::string(name); }

// And in ONNX Runtime's com.microsoft.
inline std::string MicrosoftOpName(std::string_view name) {
  return "com.microsoft." + std::string(name);
}

std::vector<OpDef> ElementwiseOps();
std::vector<OpDef> CastOps();
std::vector<OpDef> QuantizeOps();
std::vector<OpDef> QuantizedMatMulOps();
std::vector<OpDef> ViewOps();
std::vector<OpDef> GeneratorOps();
std::vector<OpDef> IndexOps();
std::vector<OpDef> ResizeOps();
std::vector<OpDef> ImageOps();
std::vector<OpDef> SamplingOps();
std::vector<OpDef> SelectionOps();
std::vector<OpDef> ReduceOps();
std::vector<OpDef> MatrixOps();
std::vector<OpDef> EinsumOps();
std::vector<OpDef> RecurrentOps();
std::vector<OpDef> SignalOps();
std::vector<OpDef> RandomOps();
std::vector<OpDef> PositionOps();
std::vector<OpDef> NgramOps();
std::vector<OpDef> AttentionOps();
std::vector<OpDef> StreamingOps();
std::vector<OpDef> WindowOps();
std::vector<OpDef> NormalizationOps();
std::vector<OpDef> ScatterOps();
std::vector<OpDef> TrainingOps();
std::vector<OpDef> GradientOps();
std::vector<OpDef> LossOps();
std::vector<OpDef> CollectiveOps();
std::vector<OpDef> FlowOps();
std::vector<OpDef> StringOps();
std::vector<OpDef> FeatureOps();
std::vector<OpDef> MapOps();
std::vector<OpDef> LinearModelOps();
std::vector<OpDef> TreeOps();
std::vector<OpDef> FusedOps();
std::vector<OpDef> SkipNormOps();
std::vector<OpDef> MultiHeadOps();
std::vector<OpDef> DecoderOps();
std::vector<OpDef> QLinearOps();
std::vector<OpDef> BlockQuantizedOps();

}  // namespace greenroom
