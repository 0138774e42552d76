#include "scheduler/report/report.h"

#include "base/scratch/weight_pages.h"
#include "base/text.h"

namespace greenroom {
namespace {

std::string ActorTitle(const Program& program, SegmentId id) {
  const Segment& segment = program.segments[id];
  const char* const kind = segment.collective        ? "CollectiveActor"
                           : !segment.transfer       ? "KernelActor"
                           : segment.transfer->swaps ? "CopyActor for a swap"
                                                     : "CopyActor";
  return Format("{} {} on {}, stream {}", kind, id.index(),
                program.devices[program.streams[segment.stream]]->name().ToString(),
                segment.stream.index());
}

std::string Ports(std::string_view title, const std::vector<Program::Port>& ports) {
  std::string text = ports.empty() ? "" : Format("{}\n", title);
  for (const Program::Port& port : ports)
    text += Format("  {}  {}\n", Printable(port.name), port.type.ToString());
  return text;
}

// Graphviz reads entities such as &lt; even in a quoted label.
std::string DotLabel(std::initializer_list<std::string> lines) {
  std::string label;
  for (const std::string& line : lines) {
    const std::string literal = DoubleQuoted(line.substr(0, 200));
    if (!label.empty()) label += "\\n";
    for (const char letter : literal.substr(1, literal.size() - 2)) {
      label += letter == '&' ? "&amp;" : std::string(1, letter);
    }
  }
  return '"' + label + '"';
}

}  // namespace

std::string DescribeAsText(const Program& program, const CompileReport& report) {
  std::string text = Ports("Inputs", program.inputs) + Ports("Outputs", program.outputs) +
                     Ports("Variables", program.variables) + "Stages\n";
  for (const auto& [name, milliseconds, outcome] : report.stages) {
    text += Format("  {:<22} {:>9.1f} ms  {}\n", name, milliseconds, outcome);
  }
  if (!report.host_fallbacks.empty())
    text += Format("Left to the host\n  {}\n", Join(report.host_fallbacks));

  text +=
      Format("Actors: {}\n  DataSourceActor, OutputActor, LoopCountActor\n", program.actor_count());
  for (const auto& device : program.devices)
    text += Format("  MemoryManagerActor of {}\n", device->name().ToString());
  for (const SegmentId id : program.segments.ids()) {
    const Segment& segment = program.segments[id];
    std::vector<std::string> before;
    before.reserve(segment.predecessors.size());
    for (const SegmentId other : segment.predecessors)
      before.push_back(std::to_string(other.index()));
    text += Format("  {}{}\n", ActorTitle(program, id),
                   before.empty() ? "" : ", after " + Join(before));
    for (size_t launch = segment.begin; launch < segment.end; ++launch) {
      const LaunchInfo& info = program.launch_infos[launch];
      text += Format("    {:<24} {:<28} {:<28} {}{}\n", info.op, info.output.ToString(),
                     info.implementation, Printable(info.name), info.repeats ? " (again)" : "");
    }
  }
  for (const DeviceId id : program.devices.ids()) {
    const DeviceMemory& memory = report.memory[id];
    text += Format("Memory on {}\n", program.devices[id]->name().ToString());
    for (const auto& [name, size] :
         {std::pair("constants", memory.constants),
          {"variables", memory.variables},
          {"shared weights", memory.shared},
          {"mapped weights", memory.mapped},
          {"intermediate tensors", memory.scratch},
          {"their lower bound", memory.scratch_bound},
          {"outputs", memory.outputs},
          {"predicted peak", memory.peak()},
          {"smallest budget",
           memory.footprint() + memory.shared + memory.mapped.RoundedUpTo(kHugePage)}}) {
      text += Format("  {:<22} {:>12}\n", name, size.ToString());
    }
  }
  return text;
}

std::string DescribeAsDot(const Program& program) {
  std::string dot = "digraph program {\n  node [shape=box, fontname=\"sans-serif\"];\n";
  for (const SegmentId id : program.segments.ids()) {
    dot += Format("  subgraph cluster_{} {{\n    label={};\n", id.index(),
                  DotLabel({ActorTitle(program, id)}));
    for (size_t launch = program.segments[id].begin; launch < program.segments[id].end; ++launch) {
      const LaunchInfo& info = program.launch_infos[launch];
      dot += Format("    k{} [label={}];\n", launch,
                    DotLabel({info.op, info.name, info.output.ToString()}));
    }
    dot += "  }\n";
  }

  // A port is drawn as a node of its own, joined to the launches that read or write its slot.
  IdVector<SlotId, bool> is_port(program.slots.size());
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const auto& [name, type, address] : *ports) {
      if (address.slot.index() == 0) continue;
      is_port[address.slot] = true;
      dot += Format("  p{} [shape=ellipse, label={}];\n", address.slot.index(),
                    DotLabel({name, type.ToString()}));
    }
  }
  for (size_t index = 0; index < program.planned.launches.size(); ++index) {
    for (const size_t before : program.launch_infos[index].predecessors)
      dot += Format("  k{} -> k{};\n", before, index);
    const Launch& launch = program.planned.launches[index];
    for (size_t i = 0; i < launch.inputs + launch.outputs; ++i) {
      const SlotId slot = program.planned.AddressesOf(index)[i].slot;
      if (!is_port[slot]) continue;
      if (i >= launch.inputs) dot += Format("  k{} -> p{};\n", index, slot.index());
      if (program.slots[slot].kind == Slot::Kind::kInput)
        dot += Format("  p{} -> k{};\n", slot.index(), index);
    }
  }
  return dot + "}\n";
}

}  // namespace greenroom
