// Indices that cannot be mixed up with each other.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

namespace greenroom {

// A default-constructed id names nothing.
template <class Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(size_t index) : index_(static_cast<std::uint32_t>(index)) {}

  constexpr bool valid() const { return index_ != kNone; }
  constexpr size_t index() const { return index_; }
  friend constexpr auto operator<=>(Id, Id) = default;

 private:
  static constexpr std::uint32_t kNone = 0xffffffff;
  std::uint32_t index_ = kNone;
};

// A vector that only its own kind of id can index.
template <class IdType, class T>
class IdVector : public std::vector<T> {
 public:
  using Base = std::vector<T>;
  using Base::Base;

  decltype(auto) operator[](IdType id) { return Base::operator[](id.index()); }
  decltype(auto) operator[](IdType id) const { return Base::operator[](id.index()); }

  IdType Add(T element) {
    this->push_back(std::move(element));
    return IdType(this->size() - 1);
  }

  // The ids of the elements that are present now.
  auto ids() const {
    return std::views::iota(size_t{0}, this->size()) |
           std::views::transform([](size_t index) { return IdType(index); });
  }
};

}  // namespace greenroom

template <class Tag>
struct std::hash<greenroom::Id<Tag>> {  // NOLINT(bugprone-std-namespace-modification)
  size_t operator()(greenroom::Id<Tag> id) const noexcept { return id.index(); }
};
