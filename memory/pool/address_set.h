#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "base/bytes.h"

namespace greenroom {

struct AddressRange {
  std::byte* begin = nullptr;
  std::byte* end = nullptr;

  Bytes size() const { return Bytes(end - begin); }
  friend bool operator==(const AddressRange&, const AddressRange&) = default;
};

// A set of addresses, kept as ranges that neither overlap nor touch.
class AddressSet {
 public:
  void Add(AddressRange range);
  void Remove(AddressRange range);

  // The parts of `range` that are in the set, or are not, from the lowest.
  std::vector<AddressRange> Within(AddressRange range) const;
  std::vector<AddressRange> Outside(AddressRange range) const;
  Bytes SizeWithin(AddressRange range) const;

  bool empty() const { return ends_.empty(); }

 private:
  std::map<std::byte*, std::byte*> ends_;  // By each range's beginning.
};

}  // namespace greenroom
