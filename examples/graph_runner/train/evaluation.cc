#include "examples/graph_runner/train/evaluation.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "examples/graph_runner/train/objective.h"
#include "graph/io/npy.h"
#include "graph/tensor/copy_elements.h"
#include "graph/training/initializers.h"

namespace greenroom::runner {
namespace {

// The rows from `first` on. Copies of the last fill the batch up.
Result<Tensor> ReadBatch(const NpyFile& file, std::int64_t first, std::int64_t count,
                         const TensorType& type) {
  GR_ASSIGN(Tensor rows, file.ReadRows(first, count));
  if (count == type.dims[0]) return rows;
  GR_ASSIGN(Tensor batch, Tensor::Allocate(type));
  CopyElements(batch, rows.View(rows.layout().Sliced(0, count - 1, 1, 1).BroadcastTo(type.dims)));
  CopyElements(batch.View(batch.layout().Sliced(0, 0, count, 1)), rows);
  return batch;
}

// The model's initializers that are variables of the session.
std::vector<std::string> SharedNames(const Model& model, const Session& session) {
  Graph graph = model.graph();
  const Initializers initializers(graph);
  std::vector<std::string> names;
  for (const auto& [name, type] : session.variables()) {
    if (initializers.by_name().contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace

Result<Evaluation> Evaluation::Prepare(const Model& model, Session& training,
                                       const Options& options, std::int64_t batch_size) {
  const TrainOptions& train = options.train;
  GR_ASSIGN(DataSet data,
            DataSet::Open(model, train.evaluation_inputs, train.evaluation_labels_file));
  GR_ASSIGN(const Model shaped, ForBatchesOf(model, data, batch_size));
  GR_ASSIGN(GraphBuilder g,
            GraphBuilder::Import(shaped, {.variables = SharedNames(model, training)}));
  GR_ASSIGN(const RowTotals rows, AddObjective(g, model, train, data.BatchOf(kLabels, batch_size)));
  g.Output("loss", rows.loss);
  g.Output("labels", rows.labels);
  if (rows.correct) g.Output("correct", *rows.correct);
  GR_ASSIGN(const Model measuring, g.Build());
  GR_ASSIGN(Session session, training.AddGraph(measuring, {.fusion = options.compile.fusion}));
  return Evaluation(std::move(session), std::move(data), batch_size);
}

Result<std::string> Evaluation::Run() {
  const std::vector<TensorInfo> ports = session_.inputs();
  std::vector<NpyFile> files;
  for (const auto& [name, type] : ports) {
    GR_ASSIGN(NpyFile file, NpyFile::Open(data_.paths.at(name)));
    if (file.type() != data_.types.at(name))
      return Failed("{} has changed meanwhile", Quoted(data_.paths.at(name)));
    files.push_back(std::move(file));
  }
  std::vector<double> totals(session_.outputs().size());
  for (std::int64_t first = 0; first < data_.rows(); first += batch_size_) {
    const std::int64_t count = std::min(batch_size_, data_.rows() - first);
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < files.size(); ++i) {
      GR_ASSIGN(inputs.emplace_back(), ReadBatch(files[i], first, count, ports[i].type));
    }
    GR_ASSIGN(const std::vector<Tensor> outputs, session_.Run(std::move(inputs)));
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::vector<double> rows = outputs[i].ToDoubles();
      totals[i] = std::accumulate(rows.begin(), rows.begin() + count, totals[i]);
    }
  }
  return Format("evaluation  rows {}  loss {:.7g}{}\n", data_.rows(), totals[0] / totals[1],
                totals.size() > 2 ? Format("  accuracy {:.4f}", totals[2] / totals[1]) : "");
}

}  // namespace greenroom::runner
