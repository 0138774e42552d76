#include "memory/pool/address_set.h"

#include <algorithm>

namespace greenroom {

void AddressSet::Add(AddressRange range) {
  if (range.begin >= range.end) return;
  auto next = ends_.upper_bound(range.begin);
  if (next != ends_.begin() && std::prev(next)->second >= range.begin) --next;
  for (; next != ends_.end() && next->first <= range.end; next = ends_.erase(next)) {
    range = {std::min(range.begin, next->first), std::max(range.end, next->second)};
  }
  ends_.emplace_hint(next, range.begin, range.end);
}

void AddressSet::Remove(AddressRange range) {
  for (const AddressRange& part : Within(range)) {
    const auto whole = std::prev(ends_.upper_bound(part.begin));
    if (part.end < whole->second) ends_.emplace(part.end, whole->second);
    whole->second = part.begin;
    if (whole->first == whole->second) ends_.erase(whole);
  }
}

std::vector<AddressRange> AddressSet::Within(AddressRange range) const {
  std::vector<AddressRange> parts;
  auto next = ends_.upper_bound(range.begin);
  if (next != ends_.begin()) --next;
  for (; next != ends_.end() && next->first < range.end; ++next) {
    const AddressRange part = {std::max(range.begin, next->first),
                               std::min(range.end, next->second)};
    if (part.begin < part.end) parts.push_back(part);
  }
  return parts;
}

std::vector<AddressRange> AddressSet::Outside(AddressRange range) const {
  std::vector<AddressRange> parts;
  for (const AddressRange& inside : Within(range)) {
    if (range.begin < inside.begin) parts.push_back({range.begin, inside.begin});
    range.begin = inside.end;
  }
  if (range.begin < range.end) parts.push_back(range);
  return parts;
}

Bytes AddressSet::SizeWithin(AddressRange range) const {
  Bytes total;
  for (const AddressRange& part : Within(range)) total += part.size();
  return total;
}

}  // namespace greenroom
