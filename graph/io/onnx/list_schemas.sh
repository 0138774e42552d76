#!/usr/bin/env bash
# Prints the definition of SchemaMakers, given ONNX's operator_sets.h.
set -euo pipefail
cat <<'END'
#include <onnx/defs/operator_sets.h>

#include "graph/io/onnx/schema_cache.h"

std::span<const greenroom::SchemaMaker> greenroom::SchemaMakers() {
  static constexpr SchemaMaker kMakers[] = {
END
sed -n 's/^class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, \([0-9]*\), \(.*\));$/\2 \1/p' "$1" |
  LC_ALL=C sort -u -k1,1 -k2,2n |
  sed 's/\(.*\) \(.*\)/      {"\1", \2, onnx::GetOpSchema<onnx::\1_Onnx_ver\2>},/'
cat <<'END'
  };
  return kMakers;
}
END
