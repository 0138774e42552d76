#include "device/stream.h"

#include <future>

namespace greenroom {

Status Synchronize(Stream& stream) {
  const auto outcome = std::make_shared<std::promise<Status>>();
  std::future<Status> future = outcome->get_future();
  stream.WhenComplete([outcome](Status status) { outcome->set_value(std::move(status)); });
  return future.get();
}

}  // namespace greenroom
