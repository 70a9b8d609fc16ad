// One rank's real protocol code on the unit tests' fake queue pairs, among peers that this program
// plays. It prints what they cost as a JSON object, for maint/dense.
//
// usage: crowd PEERS
#include <malloc.h>

#include <cstdio>

#include "../../test/unit/fakes.h"
#include "connection/directory.h"
#include "support/text.h"

namespace {

using namespace ibnem;
using connection::ConnectionManager;
using wire::Datagram;

constexpr unsigned kRanksOnNode = 128;
constexpr unsigned kActive = 100;
constexpr unsigned kMessages = 200000;
constexpr unsigned kRepeats = 7;

std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// Two InfiniBand ports.
std::vector<wire::PortAddress> ports_of(unsigned rank) {
  std::vector<wire::PortAddress> ports(2);
  for (unsigned index = 0; index < ports.size(); ++index) {
    const auto lid = static_cast<std::uint16_t>(1 + rank / kRanksOnNode * 2 + index);
    const auto byte = [lid](int shift) { return static_cast<std::uint8_t>(lid >> shift); };
    ports[index] = {
        .gids = {{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 2, 0xc9, 3, 0, 0, byte(8), byte(0)}}},
        .cm_qpn = 100 + rank % kRanksOnNode * 2 + index,
        .revision = 1,
        .lid = lid,
        .manager_lid = 1,
        .gigabits = 100,
        .mtu = wire::kMtu4096,
        .active = true};
  }
  return ports;
}

std::vector<verbs::Port> own_ports() {
  std::vector<verbs::Port> ports;
  for (const wire::PortAddress& address : ports_of(0)) {
    const auto number = static_cast<std::uint8_t>(ports.size() + 1);
    ports.push_back({.name = concat("hca0:", int{number}), .address = address, .number = number});
  }
  return ports;
}

class Crowd final : public connection::CmChannel {
 public:
  explicit Crowd(unsigned size) : peers_(size) {
    host_.adapters.has_segment_qps = true;
    fake::segment_time = TimePoint() + 1h;
  }

  void send(const Datagram& datagram, const verbs::Port& /*from*/,
            const wire::PortAddress& /*to*/) override {
    sent_.push_back(datagram);
  }
  std::shared_ptr<ibv_ah> address_for(const Datagram& /*datagram*/,
                                      const verbs::Port& /*port*/) override {
    return std::make_shared<ibv_ah>();
  }

  void meet(unsigned rank) {
    fake::as_caller();
    {
      const ControlGuard guard(host_.control_mutex);
      peers_[rank].stream =
          &directory_.open(identity(rank), static_cast<int>(rank), &app_, fake::segment_time);
      const DataGuard data(host_.shared.mutex);
      peers_[rank].stream->signals.connects_unasked = true;
      peers_[rank].stream->notify();
    }
    answer_handshakes();
    exchange(rank);
  }

  // 8 bytes each way.
  void exchange(unsigned rank) {
    fake::as_caller();
    Remote& peer = peers_[rank];
    host_.deliver();
    if (!peer.stream->send_short(0, &rank, sizeof rank)) throw std::runtime_error("a send waits");
    host_.take_sent(host_.adapters.segment_qps.begin()->second);
    const std::uint32_t number = peer.exchanges++;
    const wire::SegmentHeader header{
        {peer.id | wire::PacketHeader::kData, number, number + 1, number + 1},
        (peer.epoch & wire::SegmentHeader::kEpochMask) | 31U << wire::SegmentHeader::kGrantShift,
        number,
        number + 1};
    std::memcpy(reply_.bytes.data(), &header, sizeof header);
    host_.receive_segment(reply_, true);
    if (app_.received.size() != 8) throw std::runtime_error("a reply was not delivered");
    app_.received.clear();
  }

  // Each stream that has sent has one timer. Returns how long they take to run out.
  Duration expire_timers() {
    fake::segment_time += 1s;
    const DataGuard guard(host_.shared.mutex);
    const TimePoint began = Clock::now();
    host_.streams.run_segment_timers(fake::segment_time);
    return Clock::now() - began;
  }
  void come_to_rest() {
    expire_timers();
    answer_handshakes();
  }

  void finalize() {
    fake::as_caller();
    acknowledge_all();
    {
      const DataGuard guard(host_.shared.mutex);
      host_.streams.forget_all();
    }
    while (!directory_.empty()) {
      answer_handshakes();
      host_.deliver();
    }
  }
  void acknowledge_all() {
    for (bool any = true; any;) {
      host_.on_timer();
      any = !host_.take_sent(host_.adapters.segment_qps.begin()->second).empty();
    }
  }
  [[nodiscard]] std::size_t rc_pairs() const { return host_.adapters.qps.size(); }

 private:
  struct Remote {
    stream::BoundStream* stream;
    std::uint32_t id;
    std::uint32_t epoch;
    std::uint32_t exchanges;
  };

  static std::uint64_t cookie_of(unsigned rank) { return std::mt19937_64(rank)(); }
  static wire::Identity identity(unsigned rank) {
    return {cookie_of(rank), concat("node", 10000 + rank / kRanksOnNode),
            ports_of(rank + kRanksOnNode)};
  }
  static const Settings& with_datagrams_alone(Settings& settings) {
    settings.rc_max = 0;
    return settings;
  }

  void answer_handshakes() {
    const ControlGuard guard(host_.control_mutex);
    directory_.run(fake::segment_time);
    for (const Datagram& question : std::exchange(sent_, {})) {
      const bool requests = question.type == wire::Type::kRequest;
      if (!requests && question.type != wire::Type::kBye) continue;
      Datagram answer = ConnectionManager::reply_to(
          question, requests ? wire::Type::kReply : wire::Type::kByeAck);
      const unsigned rank = requests ? met_++ : 0;
      answer.sender = identity(rank);
      answer.sender.cookie = question.target_cookie;
      answer.target_cookie = question.sender.cookie;
      if (!requests) answer.sender.ports.resize(1);  // and so tell nothing
      answer.segments = requests;
      answer.terms = question.terms;
      answer.qpn = 1000 + rank % kRanksOnNode;
      if (requests) peers_[rank] = {peers_[rank].stream, question.position.id, question.psn, 0};
      directory_.receive(answer, fake::segment_time);
    }
    directory_.run(fake::segment_time);
  }

  fake::Host host_;
  fake::App app_;
  Counters counters_{};
  Log log_{{.host = "node"}};
  ConnectionManager cm_{
      with_datagrams_alone(host_.settings), counters_, log_, *this, own_ports(), {1, "node"}};
  connection::Directory directory_{host_.plane, cm_};
  std::vector<Remote> peers_;
  std::vector<Datagram> sent_;
  unsigned met_ = 0;
  fake::Posted reply_{.id = hca::WrId(0), .bytes = std::string(sizeof(wire::SegmentHeader) + 8, 0)};
};

struct Costs {
  double message = HUGE_VAL;  // in ns
  double timer = HUGE_VAL;
};

// The best of some repeats, with `active` peers that lie evenly among all and take turns.
Costs time_among(Crowd& crowd, unsigned peers, unsigned active) {
  Costs best;
  for (unsigned repeat = 0; repeat < kRepeats; ++repeat) {
    Duration messages{};
    Duration timers{};
    const unsigned laps = std::max(kMessages / active, 1U);
    for (unsigned lap = 0; lap < laps; ++lap) {
      const TimePoint began = Clock::now();
      for (unsigned turn = 0; turn < active; ++turn) crowd.exchange(turn * (peers / active));
      messages += Clock::now() - began;
      timers += crowd.expire_timers();
    }
    const double count = 1.0 * laps * active;
    best = {std::min(best.message, static_cast<double>(messages / 1ns) / count),
            std::min(best.timer, static_cast<double>(timers / 1ns) / count)};
  }
  return best;
}

void measure(unsigned peers) {
  Crowd crowd(peers);
  crowd.meet(0);
  crowd.come_to_rest();
  const std::size_t heap_before = heap_bytes();
  for (unsigned rank = 1; rank < peers; ++rank) crowd.meet(rank);
  crowd.come_to_rest();
  crowd.acknowledge_all();
  const std::size_t bytes = (heap_bytes() - heap_before) / (peers - 1);
  const Costs few = time_among(crowd, peers, kActive);
  const Costs all = time_among(crowd, peers, peers);
  const std::size_t pairs = crowd.rc_pairs();
  const TimePoint began = Clock::now();
  crowd.finalize();
  std::printf(R"({"peers": %u, "bytes": %zu, "pairs": %zu, "message": %.1f, "timer": %.1f, )"
              R"("message_all": %.1f, "timer_all": %.1f, "close": %.1f})"
              "\n",
              peers, bytes, pairs, few.message, few.timer, all.message, all.timer,
              static_cast<double>((Clock::now() - began) / 1ns) / 1000 / peers);
}

}  // namespace

int main(int argc, char** argv) try {
  const unsigned long peers = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  if (peers < kActive || peers > 1000000) throw std::runtime_error("give 100 to 1,000,000 peers");
  measure(peers);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "crowd: %s\n", failure.what());
  return 1;
}
