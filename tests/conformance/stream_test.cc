#include <algorithm>
#include <array>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <future>

#include "tests/conformance/device_buffer.h"
#include "tests/conformance/device_under_test.h"
#include "tests/conformance/lookup.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum CopyDirection;

TEST_CASE("copies of any size arrive, and touch nothing beside them", "[stream]") {
  const Bytes size(GENERATE(0, 1, 4097, 65'537, (17 << 20) + 3));
  const Bytes guard(13);
  const Bytes whole = guard + size + guard;
  const DeviceUnderTest under_test;
  const DeviceBuffer first(under_test.device(), whole);
  const DeviceBuffer second(under_test.device(), whole);
  const HostBytes bytes = Pattern(size, 1);
  HostBytes expected = Pattern(whole, 2);
  const auto stream = test::Ok(under_test.device().CreateStream());
  Write(*stream, second.data(), expected);

  test::Ok(stream->Copy(first.data() + 1, bytes.data(), size, kHostToDevice));
  test::Ok(stream->Copy(second.data() + guard.count(), first.data() + 1, size, kDeviceToDevice));
  std::ranges::copy(bytes, expected.begin() + guard.count());
  CHECK((Read(*stream, second.data(), whole) == expected));
}

TEST_CASE("copies that are queued together keep their own bytes as they grow", "[stream]") {
  const DeviceUnderTest under_test;
  const DeviceBuffer buffer(under_test.device(), Bytes::MiB(1));
  std::vector<HostBytes> pieces;
  HostBytes expected;
  const auto stream = test::Ok(under_test.device().CreateStream());
  for (const int size : {8, 1000, 30'000, 30'000, 30'000, 200'000, 8, 400'000}) {
    const HostBytes& piece = pieces.emplace_back(Pattern(Bytes(size), pieces.size()));
    test::Ok(
        stream->Copy(buffer.data() + expected.size(), piece.data(), Bytes(size), kHostToDevice));
    expected.insert(expected.end(), piece.begin(), piece.end());
  }
  CHECK((Read(*stream, buffer.data(), Bytes(expected.size())) == expected));
}

TEST_CASE("an upload reads what the download before it wrote", "[stream]") {
  const bool one_stream = GENERATE(true, false);
  const Bytes size = Bytes::KiB(20);
  const DeviceUnderTest under_test;
  const DeviceBuffer source(under_test.device(), size);
  const DeviceBuffer target(under_test.device(), size);
  HostBytes relay(size.count());
  const auto down = test::Ok(under_test.device().CreateStream());
  const auto other = test::Ok(under_test.device().CreateStream());
  Stream& up = one_stream ? *down : *other;
  for (std::uint64_t round = 0; round < 10; ++round) {
    const HostBytes bytes = Pattern(size, round);
    Write(*down, source.data(), bytes);
    test::Ok(down->Copy(relay.data(), source.data(), size, kDeviceToHost));
    if (!one_stream) test::Ok(up.Wait(test::Ok(down->Record())));
    test::Ok(up.Copy(target.data(), relay.data(), size, kHostToDevice));
    CHECK((Read(up, target.data(), size) == bytes));
  }
}

TEST_CASE("events carry data along a chain of streams", "[event]") {
  constexpr size_t kHops = 12;
  const Bytes size = Bytes::KiB(64);
  const DeviceUnderTest under_test;
  const DeviceBuffer buffer(under_test.device(), Bytes(size.count() * (kHops + 1)));
  const HostBytes bytes = Pattern(size, 3);
  std::array<std::unique_ptr<Stream>, 3> streams;
  for (auto& stream : streams) stream = test::Ok(under_test.device().CreateStream());

  std::byte* place = buffer.data();
  test::Ok(streams[0]->Copy(place, bytes.data(), size, kHostToDevice));
  for (size_t hop = 1; hop <= kHops; ++hop, place += size.count()) {
    // The event is dropped at once; the wait must still hold.
    Stream& stream = *streams[hop % streams.size()];
    test::Ok(stream.Wait(test::Ok(streams[(hop - 1) % streams.size()]->Record())));
    test::Ok(stream.Copy(place + size.count(), place, size, kDeviceToDevice));
  }
  CHECK((Read(*streams[kHops % streams.size()], place, size) == bytes));
}

TEST_CASE("the host can wait for an event on any thread, also after its stream is gone",
          "[event]") {
  const Bytes size = Bytes::MiB(1);
  const DeviceUnderTest under_test;
  const DeviceBuffer buffer(under_test.device(), size);
  const HostBytes bytes = Pattern(size, 4);
  HostBytes seen(size.count());
  auto stream = test::Ok(under_test.device().CreateStream());
  test::Ok(stream->Copy(buffer.data(), bytes.data(), size, kHostToDevice));
  test::Ok(stream->Copy(seen.data(), buffer.data(), size, kDeviceToHost));
  const std::shared_ptr<Event> event = test::Ok(stream->Record());
  test::Ok(std::async(std::launch::async, [&] { return event->Wait(); }).get());
  CHECK((seen == bytes));
  stream.reset();
  CHECK(event->IsComplete());
  CHECK(event->Wait().ok());
}

TEST_CASE("each notice comes once, after its work, whichever thread queued it", "[stream]") {
  constexpr size_t kRounds = 20;
  const DeviceUnderTest under_test;
  const DeviceBuffer buffer(under_test.device(), Bytes(kRounds));
  const HostBytes bytes = Pattern(Bytes(kRounds), 5);
  HostBytes seen(kRounds);
  std::array<std::atomic<int>, kRounds> good_notices{};
  auto stream = test::Ok(under_test.device().CreateStream());
  Write(*stream, buffer.data(), bytes);
  for (size_t i = 0; i < kRounds; ++i) {
    test::Ok(std::async(std::launch::async, [&] {
               const Status queued =
                   stream->Copy(&seen[i], buffer.data() + i, Bytes(1), kDeviceToHost);
               stream->WhenComplete([&, i](const Status& status) {
                 good_notices[i] += status.ok() && seen[i] == bytes[i] ? 1 : 100;
               });
               return queued;
             }).get());
  }
  stream.reset();
  for (const std::atomic<int>& count : good_notices) CHECK(count == 1);
}

TEST_CASE("a stream may be destroyed as soon as its notice begins", "[stream]") {
  const DeviceUnderTest under_test;
  for (int i = 0; i < 20; ++i) {
    std::promise<bool> entered;
    auto stream = test::Ok(under_test.device().CreateStream());
    stream->WhenComplete([&](const Status& status) { entered.set_value(status.ok()); });
    const bool ok = entered.get_future().get();
    stream.reset();
    CHECK(ok);
  }
}

TEST_CASE("a bad index fails its own batch of work, and no other", "[stream]") {
  const std::vector<std::int64_t> indices = {1, 8, 2, -9, 77, -1};
  const DeviceUnderTest under_test;
  auto stream = test::Ok(under_test.device().CreateStream());
  const Lookup lookup(under_test.device(), *stream, indices);
  std::vector<Status> outcomes(indices.size());
  for (size_t slot = 0; slot < indices.size(); ++slot) {
    outcomes[slot] = lookup.Launch(*stream, slot);
    stream->WhenComplete([&, slot](Status status) { outcomes[slot].Update(std::move(status)); });
  }
  CHECK(lookup.ResultOf(*stream, 5) == 107);
  stream.reset();
  for (const size_t good : {0, 2, 5}) CHECK(outcomes[good].ok());
  CHECK(outcomes[1].code() == StatusCode::kFailed);
  CHECK(outcomes[1].message() == "index 8 is out of range for an axis of size 8");
  CHECK(outcomes[3].message() == "index -9 is out of range for an axis of size 8");
  CHECK(outcomes[4].message() == "index 77 is out of range for an axis of size 8");
}

}  // namespace
}  // namespace greenroom
