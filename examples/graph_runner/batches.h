// Training data: .npy files that hold many batches, read a batch at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "graph/io/npy.h"
#include "session/greenroom.h"

namespace greenroom::runner {

// A file may hold floats of any width for an input of floats, and likewise integers.
Status CheckElementType(const std::string& path, DType stored, const std::string& input,
                        DType wanted);
// Converts those, and leaves any others as they are.
Result<Tensor> AsInput(const Tensor& data, const std::string& input, DType dtype);

// One thread at a time.
class Batches {
 public:
  // Takes the file at `path` if it holds batches for `spec`: more rows than the input, or one more
  // axis in front. Returns the first of them, or nothing if it is not such a file.
  Result<std::optional<Tensor>> Add(const InputSpec& spec, const std::string& path,
                                    const std::map<std::string, std::int64_t>& dim_sizes);

  // Takes the file at `path` as rows for the input `name` of type `dtype`, `rows` to a batch. If it
  // `is_batched`, its first axis counts such batches.
  Status AddRows(const std::string& name, const std::string& path, DType dtype, std::int64_t rows,
                 bool is_batched);

  // Refuses an input that stays the same in every step and looks like a single batch of the data.
  Status CheckBeside(const std::string& name, const Tensor& fixed) const;

  // From now on, each pass takes the rows in an order of its own, which is the same in every run.
  // The files must have equally many.
  void Shuffle() { shuffles_ = true; }

  // How many it takes to see every row of the files; 0 if there are none.
  std::int64_t count() const { return files_.empty() ? 0 : files_.front().count(); }
  // Those of the last of them, if they do not fill it.
  std::int64_t rows_left_over() const;

  // Puts the batches at `index` in their places among `inputs`, which `ports` describe. After a
  // file's last row comes its first again, even inside a batch.
  Status Read(std::int64_t index, const std::vector<TensorInfo>& ports,
              std::vector<Tensor>& inputs) const;

 private:
  struct File {
    std::string input;
    NpyFile array;
    TensorType batch;   // The array's numbers may have another width.
    std::int64_t rows;  // Of the array, in a batch.

    std::int64_t length() const { return array.type().dims[0]; }
    std::int64_t count() const { return (length() + rows - 1) / rows; }
  };

  Status Take(File file, const std::string& path);
  Result<Tensor> Read(const File& file, std::int64_t index) const;
  const std::vector<std::int64_t>& OrderOf(std::int64_t pass) const;

  std::vector<File> files_;
  bool shuffles_ = false;
  mutable std::map<std::int64_t, std::vector<std::int64_t>> orders_;  // Of the last two passes.
};

// Fills a queue, on a thread of its own, with `count` batches: every `stride`-th from `first` on.
// The other inputs stay as in `inputs`. `batches` must outlive it.
class BatchFeeder {
 public:
  BatchFeeder(const Batches& batches, std::vector<TensorInfo> ports, std::vector<Tensor> inputs,
              std::int64_t first, std::int64_t stride, std::int64_t count);
  BatchFeeder(const BatchFeeder&) = delete;
  BatchFeeder& operator=(const BatchFeeder&) = delete;
  ~BatchFeeder() { queue_->Close(); }

  const std::shared_ptr<InputQueue>& queue() const { return queue_; }

 private:
  static constexpr size_t kBatchesAhead = 3;

  const std::shared_ptr<InputQueue> queue_ = std::make_shared<InputQueue>(kBatchesAhead);
  std::jthread thread_;
};

}  // namespace greenroom::runner
