// Fine-tunes an ONNX file for inference, and saves it with its new weights. The model is a linear
// classifier that this program writes first, and it learns which of three numbers is the largest.

#include <greenroom_cpp.h>

#include <algorithm>
#include <cstdio>
#include <random>

namespace {

constexpr std::int64_t kRows = 256;
constexpr std::int64_t kClasses = 3;

struct Batch {
  explicit Batch(std::mt19937& random) {
    for (float& value : x) value = std::normal_distribution<float>()(random);
    for (std::int64_t row = 0; row < kRows; ++row) labels[row] = Largest(&x[row * kClasses]);
  }
  static std::int64_t Largest(const float* row) {
    return std::max_element(row, row + kClasses) - row;
  }

  std::vector<float> x = std::vector<float>(kRows * kClasses);
  std::vector<std::int64_t> labels = std::vector<std::int64_t>(kRows);
};

void WriteUntrainedModel(const char* path) {
  gr::Builder g;
  const std::vector<float> zeros(kClasses * kClasses);
  const GrValue x = g.Input("x", gr::View<float>(nullptr, {kRows, kClasses}));
  const GrValue w = g.Constant(gr::View(zeros.data(), {kClasses, kClasses}));
  g.Output("logits", g.Op("MatMul", {x, w}));
  g.Build().Save(path);
}

gr::Model TrainingStep(const gr::Model& model) {
  const std::vector<std::string> names = model.WeightNames();
  gr::Builder g(model, names, /*training_mode=*/true);
  std::vector<GrValue> weights;
  for (const std::string& name : names) weights.push_back(g.Find(name));
  const GrValue logits = g.Find(model.PortNames(GR_OUTPUTS).at(0));
  const GrValue labels = g.Input("labels", gr::View<std::int64_t>(nullptr, {kRows}));
  const GrValue loss = g.Op("ai.greenroom.CrossEntropyLoss", {logits, labels});
  g.Minimize(loss, weights, g.Input("rate", gr::View<float>(nullptr, {})));
  g.Output("loss", loss);
  return g.Build();
}

void Train() {
  WriteUntrainedModel("untrained.onnx");
  const gr::Model model = gr::Model::Load("untrained.onnx");
  const gr::Engine engine;
  gr::Session session = engine.Compile(TrainingStep(model));
  std::mt19937 random(1);
  constexpr int kSteps = 200;
  for (int step = 0; step < kSteps; ++step) {
    const Batch batch(random);
    const float rate = 0.1F * static_cast<float>(kSteps - step) / kSteps;
    const auto outputs = session.Run({gr::View(batch.x.data(), {kRows, kClasses}),
                                      gr::View(batch.labels.data(), {kRows}), gr::View(&rate, {})});
    if (step % 100 == 0) std::printf("step %d  loss %.3f\n", step, *outputs[0].data<float>());
  }
  session.SaveCheckpoint("state.safetensors", kSteps);
  session.ExportModel(model, "trained.onnx");

  const Batch unseen(random);
  const auto report = [&](const char* name, gr::Session& serving) {
    const auto logits = serving.Run({gr::View(unseen.x.data(), {kRows, kClasses})});
    int right = 0;
    for (std::int64_t row = 0; row < kRows; ++row)
      right += Batch::Largest(logits[0].data<float>() + row * kClasses) == unseen.labels[row];
    std::printf("%s: %d of %d right\n", name, right, static_cast<int>(kRows));
  };
  gr::Session exported = engine.Compile(gr::Model::Load("trained.onnx"));
  report("the exported model", exported);

  // A session for evaluation takes the weights of a checkpoint, and leaves the optimizer's state.
  gr::Builder g(model, model.WeightNames(), /*training_mode=*/false);
  g.Output("logits", g.Find("logits"));
  gr::Session evaluation = engine.Compile(g.Build());
  std::printf("%zu tensors are unused\n",
              evaluation.LoadWeights("state.safetensors").unused.size());
  report("the checkpoint", evaluation);
}

}  // namespace

int main() {
  try {
    Train();
  } catch (const gr::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
