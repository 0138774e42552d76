#include <nanobind/stl/string.h>

#include "base/disk_cache.h"
#include "python/binding/bindings.h"
#include "python/binding/interpreter.h"

namespace greenroom::python {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void BindCache(nb::module_& module) {
  module.def(
      "read_cache",
      [](const std::string& name, const std::string& key) {
        const DiskCache cache = DiskCache::Named(name);
        const std::optional<std::string> value = WithoutGil([&] { return cache.Read(key); });
        return value ? nb::object(nb::bytes(value->data(), value->size())) : nb::none();
      },
      "name"_a, "key"_a);
  module.def(
      "write_cache",
      [](const std::string& name, const std::string& key, const nb::bytes& value) {
        const DiskCache cache = DiskCache::Named(name);
        const std::string_view contents(value.c_str(), value.size());
        WithoutGil([&] { cache.Write(key, contents); });
      },
      "name"_a, "key"_a, "value"_a);
}

}  // namespace greenroom::python
