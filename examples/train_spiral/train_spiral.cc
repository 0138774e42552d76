// Trains a two-layer network to tell two spirals apart, through the public API. Forward pass,
// gradients and updates are one graph; a thread prepares batches while the steps run.

#include <cmath>
#include <cstdio>
#include <random>
#include <thread>

#include "session/greenroom.h"

namespace gr = greenroom;

namespace {

constexpr std::int64_t kBatch = 128;
constexpr std::int64_t kHidden = 64;
constexpr std::int64_t kSteps = 4000;

gr::Result<gr::Tensor> Normal(const gr::Dims& dims, float deviation, std::mt19937& random) {
  std::vector<float> values(gr::ElementCount(dims));
  for (float& value : values) value = deviation * std::normal_distribution<float>()(random);
  return gr::Tensor::From(dims, values);
}

gr::Result<gr::Model> BuildTrainingStep(std::mt19937& random) {
  gr::GraphBuilder g;
  using Ref = gr::GraphBuilder::Ref;
  const Ref x = g.Input("points", gr::DType::kFloat32, {kBatch, 2});
  const Ref y = g.Input("labels", gr::DType::kFloat32, {kBatch, 1});
  const Ref w1 = g.Variable("w1", Normal({2, kHidden}, 1, random));
  const Ref b1 = g.Variable("b1", Normal({kHidden}, 2, random));
  const Ref w2 = g.Variable("w2", Normal({kHidden, 1}, 0.01F, random));

  const Ref hidden = g.Op("Tanh", {g.Op("Gemm", {x, w1, b1})});
  const Ref logit = g.Op("MatMul", {hidden, w2});
  const Ref cross_entropy = g.Op("Sub", {g.Op("Softplus", {logit}), g.Op("Mul", {logit, y})});
  const Ref loss = g.Op("ReduceMean", {cross_entropy}, {{"keepdims", 0}});
  g.Output("loss", loss);
  const Ref rate = g.Constant(gr::Tensor::Scalar(0.3));
  GR_TRY(g.Minimize(loss, {w1, b1, w2}, rate, {.kind = gr::Optimizer::Kind::kSgd}).status());
  return g.Build();
}

gr::Status ProduceBatches(gr::InputQueue& queue, std::mt19937& random) {
  for (std::int64_t step = 0; step < kSteps; ++step) {
    std::vector<float> points;
    std::vector<float> labels;
    for (std::int64_t i = 0; i < kBatch; ++i) {
      const float angle = std::uniform_real_distribution<float>(0.5F, 7)(random);
      const float radius = (i % 2 == 0 ? angle : -angle) / 2;
      points.insert(points.end(), {radius * std::cos(angle), radius * std::sin(angle)});
      labels.push_back(i % 2 == 0 ? 1 : 0);
    }
    GR_ASSIGN(const gr::Tensor x, gr::Tensor::From({kBatch, 2}, points));
    GR_ASSIGN(const gr::Tensor y, gr::Tensor::From({kBatch, 1}, labels));
    GR_TRY(queue.Push({x, y}));
  }
  return {};
}

gr::Status Train() {
  std::mt19937 random(1);
  GR_ASSIGN(const gr::Model model, BuildTrainingStep(random));
  GR_ASSIGN(const gr::Engine engine, gr::Engine::Create({.memory_budget = gr::Bytes::MiB(8)}));
  GR_ASSIGN(gr::Session session, engine.Compile(model));

  const auto queue = std::make_shared<gr::InputQueue>(/*capacity=*/4);
  const std::jthread producer([&] { queue->Close(ProduceBatches(*queue, random)); });
  const auto report = [](std::int64_t step, const std::vector<gr::Tensor>& outputs) {
    if (step % 500 == 0) std::printf("step %4ld  loss %.4f\n", step, *outputs[0].data<float>());
    return gr::Status();
  };
  GR_ASSIGN(const std::vector<gr::Tensor> last,
            session.RunOnQueue(queue, {.on_step = report}).Wait());

  const float loss = *last[0].data<float>();
  std::printf("final loss %.4f, in %s\n", loss, session.stats().peak_bytes.ToString().c_str());
  return loss < 0.05F ? gr::Status() : gr::Status(gr::StatusCode::kFailed, "the loss did not fall");
}

}  // namespace

int main() {
  const gr::Status status = Train();
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
