// Converts attributes to and from the C interface's lists.
#pragma once

#include <deque>

#include "base/status.h"
#include "graph/ir/attributes.h"
#include "session/c/greenroom.h"

namespace greenroom::c {

// Copies everything, tensors too.
Result<Attributes> ReadAttributes(const GrAttribute* first);

// A list that points into `attributes`, which must outlive it.
class AttributeList {
 public:
  explicit AttributeList(const Attributes& attributes);
  AttributeList(const AttributeList&) = delete;
  AttributeList& operator=(const AttributeList&) = delete;

  const GrAttribute* first() const { return items_.empty() ? nullptr : &items_.front(); }

 private:
  std::deque<GrAttribute> items_;
  std::deque<DLTensor> tensors_;
};

}  // namespace greenroom::c
