// Kernels that look up, compare and parse strings and categories.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "device/cpu/tabular/tabular_kernels.h"

namespace greenroom::cpu {
namespace {

using Text = const std::string*;

bool Precedes(Text a, Text b) { return *a < *b; }
bool Precedes(std::int64_t a, std::int64_t b) { return a < b; }
bool Precedes(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

template <class T>
BuiltKernel BuildLookupOf(const KernelRequest& request) {
  return MakeKernel(
      DensePlan(request, "scalar"),
      [table = request.node.Table("keys"), count = ElementCount(request.output().dims),
       required = request.node.Int("required") != 0](const LaunchArgs& args) -> Status {
        const std::span<const T> keys(table.template data<T>(), table.size());
        for (std::int64_t i = 0; i < count; ++i) {
          const T x = args.in<T>(0)[i];
          auto found = std::ranges::lower_bound(keys, x, [](T a, T b) { return Precedes(a, b); });
          if (found != keys.end() && Precedes(x, *found)) found = keys.end();
          if (required && found == keys.end()) return Failed("element {} is in no category", i);
          args.out<std::int64_t>()[i] = found - keys.begin();
        }
        return {};
      });
}

Result<BuiltKernel> BuildLookup(const KernelRequest& request, const Context& /*context*/) {
  const DType dtype = request.input(0).dtype;
  if (dtype == DType::kString) return BuildLookupOf<Text>(request);
  return IsFloat(dtype) ? BuildLookupOf<double>(request) : BuildLookupOf<std::int64_t>(request);
}

Result<BuiltKernel> BuildEqual(const KernelRequest& request, const Context& /*context*/) {
  return MakeKernel(DensePlan(request, "scalar"),
                    [count = ElementCount(request.output().dims)](const LaunchArgs& args) {
                      for (std::int64_t i = 0; i < count; ++i)
                        args.out<bool>()[i] = *args.in<Text>(0)[i] == *args.in<Text>(1)[i];
                      return Status();
                    });
}

// As C's strtod and strtoll do, it reads the number that the text begins with.
template <class T>
BuiltKernel BuildParseOf(const KernelRequest& request) {
  return MakeKernel(
      DensePlan(request, "scalar"), [type = request.output()](const LaunchArgs& args) -> Status {
        for (std::int64_t i = 0; i < ElementCount(type.dims); ++i) {
          const std::string& text = *args.in<Text>(0)[i];
          const char* const first =
              text.data() + std::min(text.find_first_not_of(" +"), text.size());
          if (std::from_chars(first, text.data() + text.size(), args.out<T>()[i]).ec != std::errc())
            return Failed("{} is no {}", Quoted(text), NameOf(type.dtype));
        }
        return {};
      });
}

Result<BuiltKernel> BuildParse(const KernelRequest& request, const Context& /*context*/) {
  const DType dtype = request.output().dtype;
  if (IsFloat(dtype)) return BuildParseOf<double>(request);
  return IsUnsigned(dtype) ? BuildParseOf<std::uint64_t>(request)
                           : BuildParseOf<std::int64_t>(request);
}

}  // namespace

KernelDef LookupKernel() { return {Always, BuildLookup}; }
KernelDef StringEqualKernel() { return {Always, BuildEqual}; }
KernelDef ParseNumberKernel() { return {Always, BuildParse}; }

}  // namespace greenroom::cpu
