#include "session/eager/op_device.h"

namespace greenroom {

Status OpDevice::Download(void* to, const void* from, Bytes size) {
  if (size.empty()) return {};
  const std::scoped_lock lock(download_mutex_);
  if (download_stream_ == nullptr) {
    GR_ASSIGN(download_stream_, device_->CreateStream());
  }
  Status status = download_stream_->Copy(to, from, size, CopyDirection::kDeviceToHost);
  status.Update(Synchronize(*download_stream_));
  return status;
}

}  // namespace greenroom
