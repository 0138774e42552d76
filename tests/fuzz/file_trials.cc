#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string_view>

#include "base/text.h"
#include "device/cpu/runtime/host_memory.h"
#include "examples/graph_runner/plan/buffer_table.h"
#include "memory/pool/allocation_trace.h"
#include "memory/pool/caching_pool.h"
#include "session/files.h"
#include "tests/fuzz/byte_mutator.h"
#include "tests/fuzz/trials.h"

namespace greenroom::fuzz {
namespace {

namespace fs = std::filesystem;

std::string Damaged(std::string bytes, Dice& dice) {
  for (int changes = 1 + dice.Below(3); changes > 0; --changes) MutateBytes(bytes, dice);
  return bytes;
}

// A header after its length, which takes `bytes`.
std::string WithLength(const std::string& header, size_t bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), bytes) + header;
}

}  // namespace

std::string ContentsOf(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::string Put(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
  return path.string();
}

Status TryNpy(Dice& dice, const fs::path& folder) {
  constexpr std::string_view kTypes[] = {"<f4", ">f8", "|b1", ">i2", "=u8"};
  constexpr std::pair<std::string_view, size_t> kShapes[] = {
      {"()", 1}, {"(0, 3)", 0}, {"(5,)", 5}, {"(2L, 3L, 4L)", 24}};
  const std::string_view type = dice.Pick(kTypes);
  const auto& [shape, count] = dice.Pick(kShapes);
  const std::string header = Format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type,
                                    dice.OneIn(2) ? "True" : "False", shape);
  const int version = 1 + dice.Below(3);
  const bool inside = !dice.OneIn(4);
  const std::string file =
      "\x93NUMPY" + std::string{static_cast<char>(version), 0} +
      WithLength(inside ? Damaged(header, dice) : header, version == 1 ? 2 : 4) +
      std::string(count * (type[2] - '0'), 1);
  return LoadTensor(Put(folder / "array.npy", inside ? file : Damaged(file, dice))).status();
}

Status TryCheckpoint(Dice& dice, const fs::path& folder) {
  std::string file = ContentsOf("tests/files/checkpoint_v1.safetensors");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof(length));
  if (dice.OneIn(4)) {
    file = Damaged(file, dice);
  } else if (!dice.OneIn(20)) {
    file = WithLength(Damaged(file.substr(sizeof(length), length), dice), sizeof(length)) +
           file.substr(sizeof(length) + length);
  }
  return ReadCheckpoint(Put(folder / "state.safetensors", file)).status();
}

Status TryPlanTable(Dice& dice, const fs::path& folder) {
  constexpr const char* kTables[] = {
      "id,lower,upper,size\na,0,3,4096\nb,2,9,64\nc,-4,1,1e3\n",
      "Buffers\r\n\r\nsize;id;upper;lower;alignment;offset\r\n1.024;\"a;\"\"b\";5;1;8;0\r\n",
      "id\tlower\tupper\tsize\tnote\n\"two\nlines\"\t0\t2\t\"1,048,576\"\t\n\t\t\t\t\n"};
  GR_ASSIGN(const runner::BufferTable table,
            runner::ReadBufferTable(Put(folder / "plan.csv", Damaged(dice.Pick(kTables), dice))));
  Put(folder / "planned.csv", runner::WithOffsets(table.lines, table.buffers));
  return {};
}

Status TryAllocationTrace(Dice& dice, const fs::path& folder) {
  constexpr char kFromPyTorch[] = R"({"traceEvents": [
{"name": "[memory]", "ts": 2.5, "args": {"Device Type": 0, "Device Id": -1, "Addr": 64, "Bytes": 512}},
{"name": "aten::add", "ph": "X", "ts": 3, "args": {"Input Dims": [[2, 3], []]}},
{"name": "[memory]", "ts": 1, "args": {"Device Type": 1, "Device Id": 0, "Addr": 8, "Bytes": 8}},
{"name": "[memory]", "ts": 4, "args": {"Device Type": 0, "Device Id": -1, "Addr": 64, "Bytes": -512}}]})";
  const std::string text = dice.OneIn(2) ? kFromPyTorch : ContentsOf("tests/allocations_v1.json");
  GR_ASSIGN(const AllocationTrace trace,
            ReadAllocationTrace(Put(folder / "trace.json", Damaged(text, dice))));
  CachingPool pool(cpu::MakeHostMemory(), Bytes::MiB(64));
  return ReplayAllocations(trace, pool).status();
}

}  // namespace greenroom::fuzz
