#include "tests/conformance/lookup.h"

#include <array>
#include <cstring>

#include "graph/kernel_ops/kernel_ops.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

constexpr size_t kCell = 256;
constexpr size_t IndexCell(size_t slot) { return 2 + 2 * slot; }
constexpr size_t ResultCell(size_t slot) { return 3 + 2 * slot; }

BuiltKernel BuildGather(Device& device) {
  Graph graph;
  const Node node = {.name = "lookup",
                     .op = std::string(kernel_op::kGather),
                     .inputs = {graph.AddComputed("table", {DType::kInt64, {Lookup::kEntries}}),
                                graph.AddComputed("index", {DType::kInt64, {1}})},
                     .outputs = {graph.AddComputed("result", {DType::kInt64, {1}})},
                     .attributes = {{"axis", std::int64_t{0}}}};
  REQUIRE(device.Supports(graph, node));
  return test::Ok(
      device.BuildKernel({graph, node, {Layout::Dense({Lookup::kEntries}), Layout::Dense({1})}}));
}

}  // namespace

Lookup::Lookup(Device& device, Stream& stream, const std::vector<std::int64_t>& indices)
    : built_(BuildGather(device)), cells_(device, Bytes(IndexCell(indices.size()) * kCell)) {
  REQUIRE(built_.plan.workspace <= Bytes(kCell));
  constexpr size_t kWords = kCell / sizeof(std::int64_t);
  std::vector<std::int64_t> words(IndexCell(indices.size()) * kWords);
  for (std::int64_t i = 0; i < kEntries; ++i) words[i] = 100 + i;
  for (size_t slot = 0; slot < indices.size(); ++slot) {
    words[IndexCell(slot) * kWords] = indices[slot];
  }
  Write(stream, cells_.data(), std::as_bytes(std::span(words)));
}

std::byte* Lookup::Cell(size_t number) const { return cells_.data() + number * kCell; }

Status Lookup::LaunchKernel(Stream& stream, size_t slot) const {
  const std::array<void*, 2> inputs = {Cell(0), Cell(IndexCell(slot))};
  const std::array<void*, 1> outputs = {Cell(ResultCell(slot))};
  return built_.kernel->Launch({stream, inputs, outputs, Cell(1)});
}

Status Lookup::Launch(Stream& stream, size_t slot) const {
  return stream.Launch("lookup", [&] { return LaunchKernel(stream, slot); });
}

void Lookup::SetIndex(Stream& stream, size_t slot, std::int64_t index) const {
  Write(stream, Cell(IndexCell(slot)), std::as_bytes(std::span(&index, 1)));
}

std::int64_t Lookup::ResultOf(Stream& stream, size_t slot) const {
  std::int64_t result = 0;
  const HostBytes bytes = Read(stream, Cell(ResultCell(slot)), Bytes(sizeof(result)));
  std::memcpy(&result, bytes.data(), sizeof(result));
  return result;
}

}  // namespace greenroom
