#include "session/c/operand_list.h"

#include "session/c/dlpack_tensors.h"

namespace greenroom::c {

void OperandList::Add(size_t source, DType dtype, Layout layout, DLDevice device) {
  const Layout& kept = layouts_.emplace_back(std::move(layout));
  types_.push_back(Describe(dtype, kept.dims, &kept.strides, device));
  sources_.push_back(source);
}

void OperandList::AddLeftOut(size_t source) {
  types_.emplace_back();
  sources_.push_back(source);
}

std::vector<DLTensor> OperandList::At(std::span<void* const> addresses) const {
  std::vector<DLTensor> tensors = types_;
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].data = addresses[sources_[i]];
  return tensors;
}

GrLaunch ForeignLaunch(void* kernel, const std::vector<DLTensor>& inputs,
                       const std::vector<DLTensor>& outputs, void* workspace, void* stream) {
  return {sizeof(GrLaunch), kernel,         inputs.data(), inputs.size(),
          outputs.data(),   outputs.size(), workspace,     stream};
}

}  // namespace greenroom::c
