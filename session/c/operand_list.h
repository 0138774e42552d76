#pragma once

#include <list>
#include <span>
#include <vector>

#include "graph/tensor/layout.h"
#include "session/c/greenroom.h"

namespace greenroom::c {

// The inputs or the outputs of a kernel that is not ours, as the C interface shows them.
class OperandList {
 public:
  OperandList() = default;
  OperandList(OperandList&&) = default;
  OperandList& operator=(OperandList&&) = default;
  OperandList(const OperandList&) = delete;
  OperandList& operator=(const OperandList&) = delete;

  // `source` is the place of its address among a launch's.
  void Add(size_t source, DType dtype, Layout layout, DLDevice device);
  void AddLeftOut(size_t source);

  // With no data.
  std::vector<DLTensor> Types() const { return types_; }
  std::vector<DLTensor> At(std::span<void* const> addresses) const;

 private:
  std::list<Layout> layouts_;
  std::vector<DLTensor> types_;  // They point into `layouts_`.
  std::vector<size_t> sources_;
};

// What a custom op or a plug-in is launched with. It points into `inputs` and `outputs`.
GrLaunch ForeignLaunch(void* kernel, const std::vector<DLTensor>& inputs,
                       const std::vector<DLTensor>& outputs, void* workspace, void* stream);

}  // namespace greenroom::c
