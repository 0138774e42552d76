#include "tests/support/random_graph.h"

#include <algorithm>
#include <numeric>

#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

constexpr double kSmall = 7;
constexpr std::int64_t kMostElements = 40'000;

std::int64_t Count(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
}

}  // namespace

RandomGraph::RandomGraph(unsigned seed, bool large, bool with_variables) : random_(seed) {
  const std::int64_t side = large ? 60 + Below(20) : 1 + Below(9);
  const Dims dims = {1 + Below(4), side, large ? side : 1 + Below(20)};
  for (int i = 0; i < 2; ++i) {
    inputs_.push_back(values_.size());
    values_.push_back(
        {builder_.Input("x" + std::to_string(i), DType::kFloat32, dims), dims, kSmall});
    if (!with_variables) continue;
    const Array first = Noise(dims);
    variables_.emplace_back(values_.size(), values_.size());
    values_.push_back({builder_.Variable("v" + std::to_string(i), Floats(dims, first.values)), dims,
                       kSmall, nullptr, first});
  }
  for (int i = 0; i < 40; ++i) {
    const size_t x = Pick();
    const std::int64_t kind = Below(20);
    if (kind < 9) AddElementwise(x);
    if (kind >= 9 && kind < 14) AddView(x);
    if (kind >= 14 && kind < 18) AddCombination(x);
    if (kind == 18 && with_variables) AddUpdate();
    if (kind == 19 && x + 1 < values_.size() && values_.back().compute)
      builder_.RunAfter(values_.back().ref, values_[x].ref);
    if (values_.back().bound > 300) Clipped(values_.size() - 1);
    if (Below(6) == 0 || i == 39) {
      outputs_.push_back(Below(4) == 0 ? x : values_.size() - 1);
      builder_.Output("y" + std::to_string(i), values_[outputs_.back()].ref);
    }
  }
}

RandomGraph::Array RandomGraph::Noise(const Dims& dims) {
  Array array{dims, std::vector<float>(Count(dims))};
  for (float& value : array.values) value = static_cast<float>(Below(7) - 3);
  return array;
}

// Mostly a recent value, which makes chains; otherwise any, which makes branches.
size_t RandomGraph::Pick() {
  while (true) {
    const size_t x = Below(3) > 0 ? values_.size() - 1 : Below(values_.size());
    if (values_[x].bound <= 300) return x;
  }
}

// A value that broadcasts to `dims`.
size_t RandomGraph::PickShaped(const Dims& dims) {
  for (int attempt = 0; attempt < 6; ++attempt) {
    const size_t x = Pick();
    const auto fits = [](std::int64_t own, std::int64_t wanted) {
      return own == 1 || own == wanted;
    };
    if (std::ranges::equal(values_[x].dims, dims, fits)) return x;
  }
  Dims shape = dims;
  for (std::int64_t& dim : shape) dim = Below(2) == 0 ? 1 : dim;
  return Constant(shape);
}

size_t RandomGraph::Constant(const Dims& dims) {
  const Array data = Noise(dims);
  values_.push_back({builder_.Constant(Floats(dims, data.values)), dims, kSmall, nullptr, data});
  return values_.size() - 1;
}

GraphBuilder::Ref RandomGraph::Ints(const Dims& values) {
  return builder_.Constant(Tensor::From({std::ssize(values)}, values));
}

float RandomGraph::At(size_t value, const Dims& index) const {
  const Array& array = values_[value].now;
  std::int64_t flat = 0;
  for (size_t axis = 0; axis < 3; ++axis)
    flat = flat * array.dims[axis] + (array.dims[axis] == 1 ? 0 : index[axis]);
  return array.values[flat];
}

size_t RandomGraph::Add(GraphBuilder::Ref ref, Dims dims, double bound,
                        std::function<float(const Dims&)> element) {
  const auto compute = [dims, element = std::move(element)] {
    Array array{dims};
    Dims i(3);
    for (i[0] = 0; i[0] < dims[0]; ++i[0]) {
      for (i[1] = 0; i[1] < dims[1]; ++i[1]) {
        for (i[2] = 0; i[2] < dims[2]; ++i[2]) array.values.push_back(element(i));
      }
    }
    return array;
  };
  values_.push_back({ref, std::move(dims), bound, compute});
  return values_.size() - 1;
}

size_t RandomGraph::Clipped(size_t x) {
  const auto limit = [&](double value) { return builder_.Constant(Tensor::Scalar(value)); };
  return Add(builder_.Op("Clip", {values_[x].ref, limit(-kSmall), limit(kSmall)}), values_[x].dims,
             kSmall,
             [=, this](const Dims& i) { return std::clamp<float>(At(x, i), -kSmall, kSmall); });
}

void RandomGraph::AddElementwise(size_t x) {
  const Dims dims = values_[x].dims;
  const size_t y = PickShaped(dims);
  const GraphBuilder::Ref a = values_[x].ref;
  const GraphBuilder::Ref b = values_[y].ref;
  const double sum = values_[x].bound + values_[y].bound;
  const auto add = [&](GraphBuilder::Ref ref, double bound, float (*formula)(float, float)) {
    Add(ref, dims, bound, [=, this](const Dims& i) { return formula(At(x, i), At(y, i)); });
  };
  const std::int64_t kind = Below(8);
  if (kind < 2) add(builder_.Op("Add", {b, a}), sum, [](float p, float q) { return p + q; });
  if (kind == 2) add(builder_.Op("Sub", {b, a}), sum, [](float p, float q) { return q - p; });
  if (kind == 3)
    add(builder_.Op("Mul", {a, b}), sum * sum / 4, [](float p, float q) { return p * q; });
  if (kind == 4)
    add(builder_.Op("Relu", {a}), sum, [](float p, float) { return std::max(p, 0.0F); });
  if (kind == 5)
    add(builder_.Op("Max", {a, b}), sum, [](float p, float q) { return std::max(p, q); });
  if (kind == 6) {
    add(builder_.Op("Where", {builder_.Op("Less", {a, b}), builder_.Op("Neg", {a}), b}), sum,
        [](float p, float q) { return p < q ? -p : q; });
  }
  if (kind == 7) {
    const GraphBuilder::Ref whole =
        builder_.Op("Cast", {a}, {{"to", static_cast<int>(DType::kInt32)}});
    add(builder_.Op("CastLike", {builder_.Op("Abs", {whole}), b}), sum,
        [](float p, float) { return std::abs(p); });
  }
}

void RandomGraph::AddView(size_t x) {
  const auto [ref, from, bound, compute, now] = values_[x];
  Dims order = {0, 1, 2};
  for (size_t i = 1; i < 3; ++i) std::swap(order[i], order[Below(i + 1)]);
  Dims dims = {from[order[0]], from[order[1]], from[order[2]]};
  const std::int64_t kind = Below(3);
  if (kind == 0) {
    Add(builder_.Op("Transpose", {ref}, {{"perm", order}}), dims, bound,
        [=, this, j = Dims(3)](const Dims& i) mutable {
          for (size_t axis = 0; axis < 3; ++axis) j[order[axis]] = i[axis];
          return At(x, j);
        });
  } else if (kind == 1) {
    Add(builder_.Op("Reshape", {ref, Ints(dims)}), dims, bound, [=, this](const Dims& i) {
      return values_[x].now.values[(i[0] * dims[1] + i[1]) * dims[2] + i[2]];
    });
  } else {
    const std::int64_t axis = order[0];
    const std::int64_t step = Dims{1, 2, -1}[Below(3)];
    const std::int64_t start = step > 0 ? Below((from[axis] + 1) / 2) : from[axis] - 1;
    dims = from;
    if (step > 0) dims[axis] = (from[axis] - start + step - 1) / step;
    Add(builder_.Op("Slice",
                    {ref, Ints({start}), Ints({step * 100'000}), Ints({axis}), Ints({step})}),
        dims, bound, [=, this, j = Dims()](const Dims& i) mutable {
          (j = i)[axis] = start + step * i[axis];
          return At(x, j);
        });
  }
}

void RandomGraph::AddCombination(size_t x) {
  const auto [ref, from, bound, compute, now] = values_[x];
  const std::int64_t axis = Below(3);
  const std::int64_t length = from[axis];
  const std::int64_t kind = Below(4);
  Dims dims = from;
  if (kind == 0 && from[2] <= 80) {
    dims[2] = 1 + Below(8);
    const size_t y = PickShaped({from[0], from[2], dims[2]});
    if (values_[y].dims[1] != from[2]) return;
    dims[2] = values_[y].dims[2];
    Add(builder_.Op("MatMul", {ref, values_[y].ref}), dims,
        bound * values_[y].bound * static_cast<double>(from[2]),
        [=, this, depth = from[2]](const Dims& i) {
          float sum = 0;
          for (Dims a = {i[0], i[1], 0}, b = {i[0], 0, i[2]}; a[2] < depth; ++a[2], ++b[1])
            sum += At(x, a) * At(y, b);
          return sum;
        });
  } else if (kind == 1) {
    dims[axis] = 1;
    Add(builder_.Op("ReduceSum", {ref, Ints({axis})}), dims, bound * static_cast<double>(length),
        [=, this](const Dims& i) {
          float sum = 0;
          for (Dims j = i; j[axis] < length; ++j[axis]) sum += At(x, j);
          return sum;
        });
  } else if (kind == 2 && 2 * Count(from) <= kMostElements) {
    const size_t y = PickShaped(from);
    dims[axis] *= 2;
    Add(builder_.Op("Concat", {ref, builder_.Op("Expand", {values_[y].ref, Ints(from)})},
                    {{"axis", axis}}),
        dims, std::max(bound, values_[y].bound), [=, this, j = Dims()](const Dims& i) mutable {
          (j = i)[axis] %= length;
          return At(i[axis] < length ? x : y, j);
        });
  } else {
    Dims indices(length);
    for (std::int64_t& index : indices) index = Below(2 * length) - length;
    Add(builder_.Op("Gather", {ref, Ints(indices)}, {{"axis", axis}}), dims, bound,
        [=, this, j = Dims()](const Dims& i) mutable {
          (j = i)[axis] = (indices[i[axis]] + length) % length;
          return At(x, j);
        });
  }
}

// The old value stays among those that later ops pick, so some read it after the update.
void RandomGraph::AddUpdate() {
  size_t& latest = variables_[Below(variables_.size())].second;
  const Dims dims = values_[latest].dims;
  size_t source = PickShaped(dims);
  if (values_[source].bound > kSmall) source = Clipped(source);
  const GraphBuilder::Ref whole = builder_.Op("Expand", {values_[source].ref, Ints(dims)});
  latest = Add(builder_.Assign(values_[latest].ref, whole), dims, kSmall,
               [=, this](const Dims& i) { return At(source, i); });
}

Model RandomGraph::Build() const { return Ok(builder_.Build()); }

std::vector<Tensor> RandomGraph::NewInputs() {
  std::vector<Tensor> tensors;
  for (const size_t input : inputs_)
    tensors.push_back(Floats(values_[input].dims, Noise(values_[input].dims).values));
  return tensors;
}

std::vector<RandomGraph::Array> RandomGraph::Interpret(const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    values_[inputs_[i]].now = {
        inputs[i].dims(), {inputs[i].data<float>(), inputs[i].data<float>() + inputs[i].size()}};
  }
  for (Value& value : values_) {
    if (value.compute) value.now = value.compute();
  }
  std::vector<Array> outputs;
  for (const size_t output : outputs_) outputs.push_back(values_[output].now);
  for (const auto& [first, latest] : variables_) values_[first].now = values_[latest].now;
  return outputs;
}

bool Same(const std::vector<Tensor>& actual, const std::vector<RandomGraph::Array>& expected) {
  return std::ranges::equal(
      actual, expected, [](const Tensor& tensor, const RandomGraph::Array& array) {
        return tensor.dims() == array.dims &&
               std::equal(array.values.begin(), array.values.end(), tensor.data<float>());
      });
}

}  // namespace greenroom::test
