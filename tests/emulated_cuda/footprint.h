// The bytes that one operation touches, and the check that it was ordered after every earlier
// operation that it conflicts with.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/emulated_cuda/address_space.h"
#include "tests/emulated_cuda/clock.h"
#include "tests/emulated_cuda/device_access.h"

namespace greenroom::cuda::emulated {

// While it lives, it serves the functions of device_access.h. One may be alive at a time.
class Footprint {
 public:
  // The mapping at an address, if the operation may use it so; otherwise null.
  using Resolver = std::function<std::shared_ptr<Mapping>(Address, bool write)>;

  explicit Footprint(Resolver resolve);
  ~Footprint();
  Footprint(const Footprint&) = delete;
  Footprint& operator=(const Footprint&) = delete;

  // Throws a DeviceFault unless `address` is legal.
  const Translation& Translate(Address address, bool write);
  void ProtectInputs();

  // Enters the operation in the history of its pages. `clock` includes the operation itself.
  // Describes the first conflict, or returns nothing. The answer depends on the clocks alone, not
  // on which of two operations happened to execute first.
  std::string Commit(std::size_t stream, const Clock& clock, const char* name);

  std::vector<std::shared_ptr<Mapping>> mappings() const;

 private:
  struct Touch {
    Page* page = nullptr;
    ByteMask read{};
    ByteMask written{};
    ByteMask inputs{};
  };

  const Mapping& MappingAt(Address address, bool write);

  Resolver resolve_;
  std::vector<std::shared_ptr<Mapping>> resolved_[2];  // For reads, then for writes.
  std::unordered_map<Address, Touch> touches_;         // By the address of the page.
};

}  // namespace greenroom::cuda::emulated
