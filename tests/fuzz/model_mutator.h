#pragma once

#include <onnx/onnx_pb.h>

#include "tests/fuzz/dice.h"

namespace greenroom::fuzz {

// One change to a tensor, an attribute, a node or the wiring, in any graph of `model`. Most leave a
// file that parses and agrees with itself, so that they reach the op definitions and the kernels.
// `donor` is another model, which lends nodes.
void MutateModel(onnx::ModelProto& model, const onnx::ModelProto& donor, Dice& dice);

}  // namespace greenroom::fuzz
