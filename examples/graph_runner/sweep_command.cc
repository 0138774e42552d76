// `sweep`: the time of a step against its budget.

#include <algorithm>

#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/json_output.h"
#include "examples/graph_runner/output_paths.h"
#include "examples/graph_runner/prepare.h"
#include "scheduler/memory/budgets.h"
#include "scheduler/report/report.h"

namespace greenroom::runner {
namespace {

struct Point {
  Bytes budget;
  SessionStats stats;
  double milliseconds = 0;
};

// With no budget, the point's is the least that needs no recomputing or swapping.
Result<Point> Measure(Options options, Bytes budget) {
  options.engine.memory_budget = budget;
  options.prepared_before = budget != Bytes::Unlimited();
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_ASSIGN(Prepared prepared, Prepare(engine, options));
  GR_ASSIGN(const std::vector<RunValue> inputs,
            InputsInOrder(prepared.session, prepared.given, true));
  GR_TRY(prepared.session.RunValues(inputs).status());
  std::vector<double> times;
  while (std::ssize(times) < options.steps.value_or(5)) {
    const auto start = std::chrono::steady_clock::now();
    GR_TRY(prepared.session.RunValues(inputs).status());
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  if (budget == Bytes::Unlimited()) {
    const Session& session = prepared.session;
    budget = session.is_dynamic() ? session.stats().peak_bytes
                                  : session.report().memory.front().footprint();
  }
  return Point{budget, prepared.session.stats(), times[times.size() / 2]};
}

// `points` descend from the one with no budget.
std::string Plot(const std::vector<Point>& points) {
  constexpr int kTicks = 4;
  const double base = points[0].milliseconds;
  double slowest = 0;
  for (const Point& point : points)
    slowest = std::max({slowest, point.milliseconds, base * point.stats.planned_slowdown});
  const auto widest = static_cast<double>(std::max(points[0].budget, Bytes(1)).count());
  const auto x = [&](Bytes budget) {
    return 70 + 520 * static_cast<double>(budget.count()) / widest;
  };
  const auto y = [&](double milliseconds) { return 310 - 270 * milliseconds / slowest; };
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="12">)"
      R"(<rect width="640" height="360" fill="white"/>)"
      R"(<text x="70" y="20">step, ms: <tspan fill="#0b62a4">measured</tspan>, <tspan fill="#c05a00">predicted (dashed)</tspan></text>)"
      R"(<text x="330" y="350" text-anchor="middle">memory budget</text>)"
      "\n";
  for (int tick = 0; tick <= kTicks; ++tick) {
    const Bytes budget(points[0].budget.count() / kTicks * tick);
    const double time = slowest * tick / kTicks;
    svg += Format(R"(<path d="M70 {0:.1f}H590M{1:.1f} 40V310" stroke="#ddd"/>)"
                  R"(<text x="62" y="{0:.1f}" dy="4" text-anchor="end">{2:.4g}</text>)"
                  R"(<text x="{1:.1f}" y="328" text-anchor="middle">{3}</text>)"
                  "\n",
                  y(time), x(budget), time, budget.ToString());
  }
  std::string measured;
  std::string predicted;
  for (const Point& point : points) {
    measured += Format("{:.1f},{:.1f} ", x(point.budget), y(point.milliseconds));
    predicted += Format("{:.1f},{:.1f} ", x(point.budget), y(base * point.stats.planned_slowdown));
    svg += Format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"#0b62a4\"/>\n",
                  x(point.budget), y(point.milliseconds));
  }
  return svg + Format(R"(<g fill="none" stroke-width="2"><polyline points="{}" stroke="#0b62a4"/>)"
                      R"(<polyline points="{}" stroke="#c05a00" stroke-dasharray="6 4"/></g></svg>)"
                      "\n",
                      measured, predicted);
}

}  // namespace

Status SweepCommand(const Options& options) {
  constexpr std::uint64_t kIntervals = 6;
  GR_TRY(CheckWritable(options.svg_file));
  std::vector<Point> points(1);
  GR_ASSIGN(points[0], Measure(options, Bytes::Unlimited()));
  const Bytes most = points[0].budget;
  const Bytes least = BudgetNamedIn(Measure(options, Bytes(1)).status()).value_or(most);
  for (std::uint64_t i = kIntervals; least < most && i-- > 0;) {
    GR_ASSIGN(points.emplace_back(),
              Measure(options, least + Bytes((most - least).count() / kIntervals * i)));
  }
  if (!options.svg_file.empty()) GR_TRY(WriteFile(options.svg_file, Plot(points)));

  nlohmann::json json = nlohmann::json::array();
  std::string text = Format("{:>12} {:>12} {:>12} {:>10} {:>9} {:>9}\n", "budget", "planned",
                            "peak", "median ms", "measured", "predicted");
  for (const auto& [budget, stats, milliseconds] : points) {
    json.push_back({{"budget_bytes", budget.count()},
                    {"planned_bytes", stats.planned_bytes.count()},
                    {"peak_bytes", stats.peak_bytes.count()},
                    {"planned_slowdown", stats.planned_slowdown},
                    {"median_ms", milliseconds}});
    text += Format("{:>12} {:>12} {:>12} {:>10.3f} {:>8.2f}x {:>8.2f}x\n", budget.ToString(),
                   stats.planned_bytes.ToString(), stats.peak_bytes.ToString(), milliseconds,
                   milliseconds / points[0].milliseconds, stats.planned_slowdown);
  }
  if (options.json) {
    PrintJson({{"points", std::move(json)}});
  } else {
    Print(text);
  }
  return {};
}

}  // namespace greenroom::runner
