#pragma once

#include <onnx/defs/schema.h>

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

namespace greenroom {

struct SchemaMaker {
  std::string_view op;
  int since;
  onnx::OpSchema (*make)();
};

// One for each version of each op in ONNX's default domain, sorted by both. The build generates it.
std::span<const SchemaMaker> SchemaMakers();

// Builds ONNX's schemas as they are asked for. The library's registry would build them all, which
// takes longer than loading a small model. Thread-safe.
class SchemaCache {
 public:
  // Null if the default domain has no such op at `opset`. The schema lasts as long as the cache.
  const onnx::OpSchema* Find(const std::string& op, int opset) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<const SchemaMaker*, onnx::OpSchema> made_;
};

}  // namespace greenroom
