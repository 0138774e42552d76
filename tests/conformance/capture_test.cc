#include <future>
#include <stdexcept>

#include "tests/conformance/device_under_test.h"
#include "tests/conformance/lookup.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

struct Bench {
  // Launches both slots.
  Result<std::unique_ptr<Recording>> Capture() {
    return stream->Capture([&] {
      GR_TRY(lookup.LaunchKernel(*stream, 0));
      return lookup.LaunchKernel(*stream, 1);
    });
  }

  void NeedCapture() {
    if (test::Ok(Capture()) == nullptr) SKIP("the device does not record");
  }

  DeviceUnderTest under_test;
  std::unique_ptr<Stream> stream = test::Ok(under_test.device().CreateStream());
  Lookup lookup{under_test.device(), *stream, {3, 4}};
};

TEST_CASE_METHOD(Bench, "a capture runs nothing", "[capture]") {
  const auto recording = test::Ok(Capture());
  CHECK(lookup.ResultOf(*stream, 0) == 0);
}

TEST_CASE_METHOD(Bench, "each replay reads what its operands hold by then", "[capture]") {
  NeedCapture();
  const auto recording = test::Ok(Capture());
  for (const std::int64_t index : {0, 7, 2}) {
    lookup.SetIndex(*stream, 0, index);
    test::Ok(
        std::async(std::launch::async, [&] { return stream->Replay("both", *recording); }).get());
    CHECK(lookup.ResultOf(*stream, 0) == 100 + index);
    CHECK(lookup.ResultOf(*stream, 1) == 104);
  }
}

TEST_CASE_METHOD(Bench, "a replay reports a bad index, and the next one succeeds", "[capture]") {
  NeedCapture();
  const auto recording = test::Ok(Capture());
  lookup.SetIndex(*stream, 1, 20);
  test::Ok(stream->Replay("both", *recording));
  CHECK(Synchronize(*stream).message() == "index 20 is out of range for an axis of size 8");
  lookup.SetIndex(*stream, 1, 5);
  test::Ok(stream->Replay("both", *recording));
  CHECK(lookup.ResultOf(*stream, 1) == 105);
}

TEST_CASE_METHOD(Bench, "a failed capture leaves the stream usable", "[capture]") {
  NeedCapture();
  const auto refused = stream->Capture([&] {
    GR_TRY(lookup.LaunchKernel(*stream, 0));
    return Status(StatusCode::kFailed, "refused");
  });
  CHECK(refused.status().message() == "refused");
  CHECK(
      stream->Capture([]() -> Status { throw std::runtime_error("thrown"); }).status().message() ==
      "thrown");
  CHECK_FALSE(stream->Capture([&] { return stream->Record().status(); }).ok());
  test::Ok(lookup.Launch(*stream, 1));
  CHECK(lookup.ResultOf(*stream, 0) == 0);
  CHECK(lookup.ResultOf(*stream, 1) == 104);
}

TEST_CASE_METHOD(Bench, "other threads allocate, launch and wait during a capture", "[capture]") {
  NeedCapture();
  const auto other = test::Ok(under_test.device().CreateStream());
  Allocator& pool = *under_test.device().allocator();
  const auto disturb = [&] {
    const Bytes size = Bytes::MiB(8);
    Block block;
    GR_TRY(pool.Allocate({&size, 1}, Lifetime::kTransient, {&block, 1}));
    GR_TRY(pool.Free(block));
    GR_TRY(lookup.Launch(*other, 1));
    return Synchronize(*other);
  };
  const auto recording = test::Ok(stream->Capture([&] {
    GR_TRY(std::async(std::launch::async, disturb).get());
    return lookup.LaunchKernel(*stream, 0);
  }));
  test::Ok(stream->Replay("first", *recording));
  CHECK(lookup.ResultOf(*stream, 0) == 103);
  CHECK(lookup.ResultOf(*stream, 1) == 104);
  CHECK(other->Replay("first", *recording).code() == StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace greenroom
