// The engine's overheads, as one JSON object: a chain beside oneTBB's flow graph, independent
// branches, two callers of one session, and idling. With `calls` it times a step of one kernel and
// a single op instead, briefly, so that it can take turns with a peer. Usage: dispatch THREADS
// [calls]

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/version.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <deque>
#include <thread>

#include "base/errors.h"
#include "session/greenroom.h"

namespace greenroom {
namespace {

using Clock = std::chrono::steady_clock;
using Timed = std::function<Status()>;
constexpr int kChainLength = 1000;

// The median nanoseconds of each of `contenders`, which take turns in blocks of `block` calls.
Result<std::vector<double>> Alternate(const std::vector<Timed>& contenders, int block) {
  constexpr int kRounds = 15;
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      std::this_thread::sleep_for(
          std::chrono::milliseconds(5));  // The other's threads stop spinning.
      for (int call = 0; call < block; ++call) {
        const Clock::time_point start = Clock::now();
        GR_TRY(contenders[i]());
        times[i].push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count());
      }
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& samples : times) {
    std::ranges::sort(samples);
    medians.push_back(samples[samples.size() / 2]);
  }
  return medians;
}

// A step of `branches` independent chains of `length` kernels, each on `elements` elements.
Result<Timed> Chains(int threads, int branches, int length, std::int64_t elements,
                     const std::string& op) {
  GraphBuilder builder;
  const GraphBuilder::Ref x = builder.Input("x", DType::kFloat32, {elements});
  for (int branch = 0; branch < branches; ++branch) {
    GraphBuilder::Ref y =
        branch == 0 ? x : builder.Op("Mul", {x, builder.Constant(Tensor::Scalar(branch))});
    for (int i = 0; i < length; ++i)
      y = builder.Op(op, op == "Add" ? std::vector{y, x} : std::vector{y});
    builder.Output(Format("y{}", branch), y);
  }
  GR_ASSIGN(const Model model, builder.Build());
  GR_ASSIGN(const Engine engine, Engine::Create({.threads = threads}));
  GR_ASSIGN(Session compiled, engine.Compile(model, {.fusion = false}));
  if (compiled.stats().kernels < static_cast<size_t>(branches) * length)
    return Failed("kernels were optimised away");
  GR_ASSIGN(const Tensor input, Tensor::From({elements}, std::vector<float>(elements, 1)));
  return Timed([session = std::make_shared<Session>(std::move(compiled)), input] {
    return session->Run({input}).status();
  });
}

// A cached op on two small tensors, with the read and the release of its result.
Result<Timed> SingleOp(int threads) {
  GR_ASSIGN(const Engine engine, Engine::Create({.threads = threads}));
  GR_ASSIGN(const OpTensor x, Tensor::From({16}, std::vector<float>(16, 1)));
  return Timed([engine, x]() -> Status {
    GR_ASSIGN(const std::vector<OpTensor> sum, engine.RunOp("Add", {x, x}));
    return sum[0].Read().status();
  });
}

// A fixed number of calls of `step`, shared evenly among `callers` new threads.
Timed FromCallers(const Timed& step, int callers) {
  return [step, callers]() -> Status {
    constexpr int kCalls = 2000;
    std::vector<Status> outcomes(callers);
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (Status& outcome : outcomes) {
      threads.emplace_back([&] {
        for (int call = 0; call < kCalls / callers && outcome.ok(); ++call) outcome = step();
      });
    }
    threads.clear();
    for (const Status& outcome : outcomes) GR_TRY(outcome);
    return {};
  };
}

class FlowGraphChain {
 public:
  FlowGraphChain() {
    for (int i = 0; i < kChainLength; ++i) {
      nodes_.emplace_back(graph_, [](const tbb::flow::continue_msg&) {});
      if (i > 0) tbb::flow::make_edge(nodes_[i - 1], nodes_[i]);
    }
  }

  Status Run() {
    nodes_.front().try_put({});
    graph_.wait_for_all();
    return {};
  }

 private:
  tbb::flow::graph graph_;
  std::deque<tbb::flow::continue_node<tbb::flow::continue_msg>> nodes_;
};

// The share of one core that the whole process uses in the seconds after a step that woke every
// thread.
Result<double> IdleShare(int threads) {
  GR_ASSIGN(const Timed step, Chains(threads, 1, 1, 1 << 22, "Tanh"));
  GR_TRY(step());
  constexpr int kSeconds = 3;
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(kSeconds));
  return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / kSeconds;
}

Status MeasureCalls(int threads) {
  GR_ASSIGN(const Timed one_kernel, Chains(threads, 1, 1, 1, "Add"));
  GR_ASSIGN(const Timed single_op, SingleOp(threads));
  GR_ASSIGN(const auto times, Alternate({one_kernel, single_op}, 2000));
  std::puts(Format(R"({{"step_ns":{},"op_ns":{}}})", times[0], times[1]).c_str());
  return {};
}

Status MeasureGraphs(int threads) {
  GR_ASSIGN(const double idle, IdleShare(threads));
  GR_ASSIGN(const Timed wide_serial, Chains(1, 8, 50, 4096, "Tanh"));
  GR_ASSIGN(const Timed wide_parallel, Chains(threads, 8, 50, 4096, "Tanh"));
  GR_ASSIGN(const auto wide, Alternate({wide_serial, wide_parallel}, 30));
  GR_ASSIGN(const Timed small, Chains(threads, 1, 20, 256, "Tanh"));
  GR_ASSIGN(const auto callers, Alternate({FromCallers(small, 1), FromCallers(small, 2)}, 1));

  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  FlowGraphChain flow_graph;
  GR_ASSIGN(const Timed adds, Chains(threads, 1, kChainLength, 1, "Add"));
  GR_ASSIGN(const auto chain, Alternate({adds, [&] { return flow_graph.Run(); }}, 300));
  std::puts(
      Format(R"({{"idle_share":{},"branch_speedup":{},)"
             R"("callers_speedup":{},"chain_node_ns":{},"tbb_node_ns":{},"tbb_version":"{}.{}"}})",
             idle, wide[0] / wide[1], callers[0] / callers[1], chain[0] / kChainLength,
             chain[1] / kChainLength, TBB_VERSION_MAJOR, TBB_VERSION_MINOR)
          .c_str());
  return {};
}

}  // namespace
}  // namespace greenroom

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 2;
  const greenroom::Status status = argc > 2 && std::string_view(argv[2]) == "calls"
                                       ? greenroom::MeasureCalls(threads)
                                       : greenroom::MeasureGraphs(threads);
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
