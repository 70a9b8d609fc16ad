#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fakes.h"

namespace ibnem::fake {

// One stream, whose peer and whose connections the test plays.
class OneStream : public testing::Test {
 protected:
  static constexpr std::uint32_t kPeerId = 9;
  static constexpr std::uint32_t kData = wire::PacketHeader::kData;
  static constexpr std::uint32_t kControl = kData | wire::PacketHeader::kControl;

  explicit OneStream(std::uint32_t send_vbufs = 64) : host(send_vbufs) {
    as_caller();
    app.stream = &stream;
    path.adopt(&app);
  }
  // Gets that a test leaves unfinished are freed by their upcalls.
  ~OneStream() override {
    host.reap();
    for (std::uint32_t id = 0; id < 64; ++id) {
      if (hca::RcQp* qp = host.adapters.qps.find(id)) retire(*qp);
    }
    host.reap();
    if (!path.end("the test is over")) host.deliver();
  }

  // A QP that may receive.
  hca::RcQp& attach(std::uint8_t lane = 0, wire::Position peer = {kPeerId}, unsigned adapter = 0) {
    const ControlGuard guard(host.control_mutex);
    hca::RcQp& qp = **path.create_qp(adapter, hca::Purpose::kFirst, lane);
    EXPECT_TRUE(path.attach(qp, host.adapters.offered, peer, adapter, ++epoch));
    path.route(qp, adapter, 100);
    return qp;
  }
  // One that may send as well.
  hca::RcQp& connect(std::uint8_t lane = 0, wire::Position peer = {kPeerId}, unsigned adapter = 0) {
    hca::RcQp& qp = attach(lane, peer, adapter);
    path.start(qp);
    return qp;
  }
  void retire(hca::RcQp& qp) {
    const ControlGuard guard(host.control_mutex);
    path.retire(qp);
  }

  void arrive(hca::RcQp& qp, wire::PacketHeader header, const std::string& payload = {}) {
    header.target |= stream.id;
    host.receive(qp,
                 {.id = hca::WrId(0),
                  .opcode = IBV_WR_SEND,
                  .bytes = std::string(reinterpret_cast<char*>(&header), sizeof header) + payload});
  }
  void acknowledge(hca::RcQp& qp, std::uint32_t received, std::uint32_t consumed) {
    arrive(qp, {0, 0, received, consumed});
  }
  static std::string control(wire::ControlMessage message) {
    return {reinterpret_cast<char*>(&message), sizeof message};
  }
  static std::string read_done(std::uint32_t token) {
    return control({wire::ControlMessage::Type::kReadDone, 0, token});
  }

  // What has been posted since the last call.
  static std::deque<Posted> take_posted(const hca::RcQp& qp) {
    return std::exchange(Qp::of(qp).posted, {});
  }
  static std::vector<std::string> take_payloads(const hca::RcQp& qp) {
    std::vector<std::string> payloads;
    for (const Posted& posted : take_posted(qp)) {
      if (!posted.bytes.empty() && !posted.payload().empty()) payloads.push_back(posted.payload());
    }
    return payloads;
  }

  std::uint32_t epoch = 0;  // of the latest QP
  Host host;
  App app;
  stream::DataPath path{host.plane, {}, false};
  stream::BoundStream& stream = path.stream();
};

}  // namespace ibnem::fake
