// Puts and gets, the bounds of their keys, and the progress thread.
#include <gtest/gtest.h>

#include <thread>

#include "node.h"

namespace fabric {
namespace {

// The middle third of b's memory is exposed to a.
class Window : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 400000;

  ~Window() override { ibnem_deregister(handle); }

  void SetUp() override {
    ASSERT_TRUE(exchange(a, b));
    ibnem_expose(b.endpoint(), b.to(a).stream, &handle, &keys);
    ASSERT_NE(keys.adapters, 0U);
  }

  const Op& finished(const Op& op) {
    EXPECT_TRUE(run_until({&a, &b}, [&] { return op.result != IBNEM_PENDING; }));
    return op;
  }

  ibnem_status put(const ibnem_remote_buffer& with, std::uint64_t address,
                   const std::string& data) {
    return finished(a.to(b).transfer(IBNEM_PUT, with, address, data)).result;
  }

  void put_and_get_back(std::size_t bytes, unsigned seed) {
    const std::string data = pattern(bytes, seed);
    const std::uint64_t address = keys.address + kBytes - bytes;
    ASSERT_EQ(put(keys, address, data), IBNEM_OK);
    ASSERT_TRUE(memory.substr(2 * kBytes - bytes, bytes) == data);
    const Op& get = finished(a.to(b).transfer(IBNEM_GET, keys, address, std::string(bytes, 0)));
    ASSERT_EQ(get.result, IBNEM_OK);
    ASSERT_TRUE(get.data == data);
  }

  [[nodiscard]] bool untouched() const {
    return memory.find_first_not_of('.') == std::string::npos;
  }

  std::string memory = std::string(3 * kBytes, '.');
  Node a{0, {{"ACK_TIMEOUT", "8"}}};
  Node b{1, {{"ACK_TIMEOUT", "8"}}, 1};  // a crowd would leave it no share for windows
  ibnem_registration* handle = nullptr;
  ibnem_remote_buffer keys{reinterpret_cast<std::uintptr_t>(&memory[kBytes]), kBytes};
};

TEST_F(Window, TakesPutsAndGetsOfAnySize) {
  for (const std::size_t bytes : {1, 100, 4096, 4097, 50000, 400000})
    put_and_get_back(bytes, bytes);
  EXPECT_EQ(a.counter("rma_rdma_bytes"), 2U * 458294);
}

TEST_F(Window, ItsKeysWriteNoByteBeyondEitherEnd) {
  EXPECT_EQ(put(keys, keys.address - 1, "x"), IBNEM_USE_COPY);
  EXPECT_EQ(put(keys, keys.address + kBytes - 1, "xx"), IBNEM_USE_COPY);
  EXPECT_TRUE(untouched());
  put_and_get_back(1, 0);
}

TEST_F(Window, ItsKeysDieWithIt) {
  ibnem_deregister(std::exchange(handle, nullptr));
  EXPECT_EQ(put(keys, keys.address, "x"), IBNEM_USE_COPY);
  EXPECT_TRUE(untouched());
}

TEST_F(Window, TheKeysOfAMessageWriteNothing) {
  const Source source(b.to(a), std::string(kBytes, '.'));
  EXPECT_EQ(put(source.remote, source.remote.address, "x"), IBNEM_USE_COPY);
  EXPECT_EQ(source.data[0], '.');
}

using FailedWrites = Window;

TEST_F(FailedWrites, AreFencedAndLandOnce) {
  for (unsigned round = 0; round < 2000 && a.counter("writes_fenced") < 10; ++round) {
    ASSERT_NO_FATAL_FAILURE(put_and_get_back(round % 2 == 0 ? 100 : kBytes, round));
  }
  EXPECT_GE(a.counter("writes_fenced"), 10U);
}

// b's application comes and goes, and polls only where a test says so.
class ProgressThread : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(exchange(a, b));
    Node::advanced = &b;
    ASSERT_EQ(ibnem_start_progress(b.endpoint()), 1);
  }

  void demand(ibnem_demand demand) {
    const std::lock_guard lock(Node::inside);
    ibnem_demand_progress(b.endpoint(), demand);
  }

  bool delivered_within(std::chrono::milliseconds limit) {
    const auto has_all = [&] {
      const std::lock_guard lock(Node::inside);
      return b.received_from(a) == a.to(b).sent;
    };
    return run_until({&a}, has_all, limit);
  }

  static constexpr std::chrono::seconds kLong{60};
  Node a{0};
  Node b{1};
};

TEST_F(ProgressThread, DeliversOnlyWhileThereIsDemand) {
  a.to(b).send(pattern(100, 0));
  EXPECT_FALSE(delivered_within(std::chrono::milliseconds(50)));
  EXPECT_EQ(b.counter("progress_wakeups"), 0U);
  demand(IBNEM_ANSWERS);
  EXPECT_TRUE(delivered_within(kLong));
  EXPECT_GT(b.counter("progress_wakeups"), 0U);
}

TEST_F(ProgressThread, TakesTurnsWithTheApplication) {
  for (unsigned round = 0; round < 100; ++round) {
    demand(round % 3 == 0 ? IBNEM_EVERYTHING : IBNEM_ANSWERS);
    a.to(b).send(pattern(1 + round * 300, round), round % 2 == 0);
    if (round % 4 == 0) {
      const std::lock_guard lock(Node::inside);
      b.to(a).send(pattern(20000, round), true);
      b.poll();
    }
    ASSERT_TRUE(delivered_within(kLong)) << "round " << round;
    if (round % 5 == 0) demand(IBNEM_NOTHING);
  }
  ibnem_stop_progress(b.endpoint());
  EXPECT_TRUE(exchange(a, b));
}

}  // namespace
}  // namespace fabric
