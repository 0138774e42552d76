#include "examples/graph_runner/plan/page.h"

#include "base/text.h"
#include "examples/graph_runner/plan/timeline.h"

namespace greenroom::runner {
namespace {

#include "examples/graph_runner/plan/page_source.inc"

// A JSON string that cannot end the script element around it.
std::string Text(std::string_view text) {
  std::string result;
  for (const char letter : DoubleQuoted(text))
    result += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  return result;
}

// In a string, because JavaScript rounds a JSON number above 2^53.
std::string Exact(std::uint64_t number) { return Format("\"{}\"", number); }

template <class Range, class Encode>
std::string List(const Range& range, const Encode& encode) {
  std::string list = "[";
  for (const auto& element : range) list += (list.size() > 1 ? "," : "") + encode(element);
  return list + "]";
}

// page/plan.js reads it.
std::string Encode(const PlanPicture& plan) {
  const Timeline timeline(plan.buffers);
  const auto row = [](const auto& pair) {
    return Format("[{},{}]", Text(pair.first), Text(pair.second));
  };
  const auto buffer = [&](const PlanPicture::Buffer& one) {
    return Format("[{},{},{},{},{},{}]", Text(one.name), timeline.IndexOf(one.lower),
                  timeline.IndexOf(one.upper), Exact(one.size.count()), Exact(one.offset.count()),
                  Text(one.note));
  };
  return Format(
      R"({{"title":{},"arena":{},"summary":{},"labels":{},"times":{},"live":{},"peak":{},)"
      R"("buffers":{}}})",
      Text(plan.title), Exact(plan.arena.count()), List(Summarize(plan), row),
      List(plan.time_labels, Text), List(timeline.times(), Exact),
      List(timeline.live(), [](Bytes live) { return Exact(live.count()); }), timeline.peak(),
      List(plan.buffers, buffer));
}

}  // namespace

std::string PlanPage(std::span<const PlanPicture> plans) {
  std::string page = kPageHtml;
  const auto fill = [&](std::string_view marker, std::string_view contents) {
    page.replace(page.find(marker), marker.size(), contents);
  };
  fill("/* style */", kPageStyle);
  fill("/* script */", kPageScript);
  fill("/* plans */", List(plans, Encode));  // Last, so that no name is taken for a marker.
  return page;
}

}  // namespace greenroom::runner
