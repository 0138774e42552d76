// Runs the source of an elementwise chain line by line, with the functions that its lines call.
#include "tests/emulated_cuda/host_dialect.h"
// The dialect must come first.
#include <array>
#include <string>
#include <vector>

#include "device/cuda/device_code/elementwise.cuh"
#include "graph/ir/expression.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr int kInputs = Expression::kMaxRegisters;

template <class T>
struct Chain {
  using Group = on_device::ChainGroup<T, kInputs>;
  using Values = on_device::Vector<T>;
  using Apply = Values (Group::*)(Values, const Values&, const Values&, std::uint32_t,
                                  std::uint32_t) const;

  struct Step {
    Apply apply;
    std::array<size_t, 3> operands;
    std::uint32_t alpha, beta;
  };

  static Apply Find(const std::string& opcode) {
#define GR_MATCH(name, operands, formula) \
  if (opcode == #name) return &Group::template Apply<Opcode::k##name>;
    GR_NUMERIC_OPS(GR_MATCH)
    if constexpr (std::is_integral_v<T>) {
      GR_INTEGER_OPS(GR_MATCH)
    } else {
      GR_FLOAT_OPS(GR_MATCH)
    }
#undef GR_MATCH
    return nullptr;
  }

  void operator()(const void* parameters) const {
    on_device::ForEachGroup<T>(
        *static_cast<const ChainParameters<kInputs>*>(parameters), [&](const Group& at) {
          std::array<Values, 2 * kInputs> r;
          int next = 0;
          for (; next < std::ssize(inputs); ++next) r[next] = at.Read(next, inputs[next]);
          for (const auto& [apply, from, alpha, beta] : steps)
            r.at(next++) = (at.*apply)(r[from[0]], r[from[1]], r[from[2]], alpha, beta);
          at.Write(output, r[result]);
        });
  }

  std::vector<int> inputs;
  std::vector<Step> steps;
  int output = 0;
  size_t result = 0;
};

// Each statement's name and the numbers in it, or nothing once they end.
struct Statements {
  std::optional<std::string> Next() {
    const size_t at = rest.find("at.");
    if (at == std::string_view::npos) return {};
    const std::string_view line = rest.substr(at + 3, rest.find(';', at) - at - 3);
    rest.remove_prefix(at + 3);
    const size_t open = line.find('(');
    numbers.clear();
    for (size_t i = open; i < line.size(); i = line.find(',', i + 1))
      numbers.push_back(std::stoul(std::string(line.substr(line.find_first_of("0123456789", i)))));
    return std::string(line.substr(0, open));
  }

  std::string_view rest;
  std::vector<std::uint32_t> numbers;
};

template <class T>
std::optional<HostKernel> Read(std::string_view body) {
  constexpr std::string_view kApply = "Apply<Opcode::k";
  Chain<T> chain;
  Statements statements{body};
  while (const std::optional<std::string> name = statements.Next()) {
    const std::vector<std::uint32_t>& n = statements.numbers;
    if (*name == "Read") {
      chain.inputs.push_back(static_cast<int>(n.at(1)));
    } else if (*name == "Write") {
      chain.output = static_cast<int>(n.at(0));
      chain.result = n.at(1);
      return HostKernel{"Chain", sizeof(ChainParameters<kInputs>), kBlockThreads, chain};
    } else {
      const auto apply =
          Chain<T>::Find(name->substr(kApply.size(), name->size() - kApply.size() - 1));
      if (apply == nullptr) break;
      chain.steps.push_back({apply, {n.at(0), n.at(1), n.at(2)}, n.at(3), n.at(4)});
    }
  }
  return {};
}

std::optional<HostKernel> ReadSource(std::string_view source) {
  constexpr std::string_view kStart = "on_device::ForEachGroup<";
  const size_t start = source.rfind(kStart);
  if (start == std::string_view::npos) return {};
  const std::string_view body = source.substr(start + kStart.size());
  if (body.starts_with("float>")) return Read<float>(body);
  if (body.starts_with("double>")) return Read<double>(body);
  return body.starts_with("std::int64_t>") ? Read<std::int64_t>(body) : Read<std::uint64_t>(body);
}

[[maybe_unused]] const bool kRegistered = (read_source = &ReadSource) != nullptr;

}  // namespace
}  // namespace greenroom::cuda::emulated
