// Two whole ends, from Directory down to RcQp, joined by a channel that loses, repeats and delays.
#include <list>
#include <set>

#include "connection/directory.h"
#include "fakes.h"
#include "property.h"

namespace ibnem::fake {
namespace {

using hca::RcQp;

struct Faults {
  bool on = true;
  std::mt19937& random;

  [[nodiscard]] bool strike(unsigned percent) const { return on && random() % 100 < percent; }
};

// A process with one port, and the fabric's way out of it.
class End final : public connection::CmChannel {
 public:
  End(int rank, const Faults& faults, const TimePoint& now)
      : host(faults.random() % 2 == 0 ? 4 : 64),
        faults_(faults),
        now_(now),
        log_({.rank = rank, .host = "node"}),
        cm_(host.settings, counters, log_, *this, {port(rank)},
            {faults.random() * 2 + rank + 1, "node", 1, rank, faults.random()}),
        directory_(host.plane, cm_) {
    host.adapters.next_qpn = 100000 * (rank + 1);
    host.adapters.offered.window = 1 + faults.random() % 6;
    host.adapters.offered.max_read = 512;
    host.adapters.send_depth = 2 + faults.random() % 20;
    host.adapters.max_inline = faults.random() % 2 * 64;
    // Uses up the log's burst, so that thousands of recoveries print nothing.
    testing::internal::CaptureStderr();
    for (unsigned line = 0; line < Log::kBurst; ++line) log_.say_limited("", now);
    testing::internal::GetCapturedStderr();
  }

  std::shared_ptr<ibv_ah> address_for(const wire::Datagram& /*datagram*/,
                                      const verbs::Port& /*port*/) override {
    return nullptr;
  }
  void send(const wire::Datagram& datagram, const verbs::Port& /*from*/,
            const wire::PortAddress& /*to*/) override {
    if (faults_.strike(20)) return;
    do {
      const Duration delay =
          1ms * static_cast<int>(faults_.strike(30) ? faults_.random() % 100 : 0);
      datagrams_.emplace(now_ + delay, wire::encode(datagram));
    } while (faults_.strike(20));
  }

  // The stream that the peer has opened, or else a new one.
  App& app(const End& other) {
    as_caller();
    if (host.apps.empty()) {
      const ControlGuard guard(host.control_mutex);
      App& opened = host.apps.emplace_back();
      opened.stream = &directory_.open(other.cm_.identity(), other.cm_.rank, &opened, now_);
    }
    return host.apps.front();
  }

  // One turn of its service thread, and of the fabric that leads from it to `other`.
  void run(End& other) {
    for (auto due = datagrams_.begin(); due != datagrams_.end() && due->first <= now_;) {
      const ControlGuard guard(other.host.control_mutex);
      other.directory_.receive(wire::decode(due->second).value(), now_);
      due = datagrams_.erase(due);
    }
    host.adapters.qps.for_each([&](RcQp& qp) {
      for (unsigned left = faults_.random() % 4; left > 0; --left) carry(qp, other);
    });
    if (!faults_.strike(80)) host.on_timer();
    if (!faults_.strike(80)) host.reap();
    const ControlGuard guard(host.control_mutex);
    directory_.run(now_);
  }

  bool has_streams() {
    const ControlGuard guard(host.control_mutex);
    return !directory_.empty();
  }

  Host host;
  Counters counters{};

 private:
  static verbs::Port port(int rank) {
    verbs::Port port{"fake0:1", {.cm_qpn = 1, .lid = static_cast<std::uint16_t>(1 + rank)}};
    port.address.active = true;
    port.number = 1;
    return port;
  }

  // An RC QP keeps its order until it fails. A send that fails may have arrived all the same, and
  // a QP that is retired may still send what it had.
  void carry(RcQp& qp, End& other) {
    Qp& from = Qp::of(qp);
    if (from.posted.empty()) return;
    const Posted request = from.posted.front();
    from.posted.pop_front();
    RcQp* to = other.host.qp_numbered(from.connected.value().remote_qpn);
    const bool path = !broken_.contains(from.number()) && to != nullptr && Qp::of(*to).connected &&
                      Qp::of(*to).connected.value().remote_qpn == from.number();
    const bool arrives = path && !faults_.strike(2);
    if (arrives && request.opcode != IBV_WR_RDMA_READ) {
      other.host.receive(*to, request);
      if (faults_.strike(5)) other.host.receive(*to, request);
    }
    if (!arrives || faults_.strike(2)) {
      broken_.insert(from.number());
      host.complete(qp, request, IBV_WC_RETRY_EXC_ERR);
    } else if (request.signaled) {
      host.complete(qp, request);
    }
  }

  const Faults& faults_;
  const TimePoint& now_;
  Log log_;
  connection::ConnectionManager cm_;
  connection::Directory directory_;
  std::multimap<TimePoint, std::vector<std::byte>> datagrams_;
  std::set<std::uint32_t> broken_;
};

// What one application has asked for.
struct Work {
  std::string sent;
  std::vector<const Op*> sends;
  std::list<std::string> sources;  // of its gets, whose tokens count from 0
  std::vector<const Op*> gets;
};

std::string any_bytes(std::mt19937& random, std::size_t most) {
  std::string bytes(1 + random() % most, 0);
  for (std::size_t at = 0; at < bytes.size(); at += 16) bytes[at] = static_cast<char>(random());
  return bytes;
}

using Control = wire::ControlMessage::Type;

void act(End& end, const End& other, Work& work, std::mt19937& random) {
  as_caller();
  const unsigned choice = random() % 16;
  if (choice < 4) {
    work.sends.push_back(
        &end.host.send_message(*end.app(other).stream, any_bytes(random, 600), 0, choice == 0));
    work.sent += work.sends.back()->data;
  } else if (choice == 4) {
    const std::string& source = work.sources.emplace_back(any_bytes(random, 2000));
    work.gets.push_back(&end.host.get(*end.app(other).stream, describe(source, work.gets.size())));
  } else if (choice == 5) {
    end.app(other).stream->steer({random() % 2 == 0 ? Control::kHold : Control::kResume});
  } else if (choice < 12) {
    end.host.deliver();
  }
}

void expect_done(const Work& work, App& at_peer) {
  EXPECT_TRUE(at_peer.received == work.sent);
  for (const Op* send : work.sends) EXPECT_EQ(send->result, IBNEM_OK);
  std::sort(at_peer.tokens_read.begin(), at_peer.tokens_read.end());
  ASSERT_EQ(at_peer.tokens_read.size(), work.gets.size());
  std::uint32_t token = 0;
  for (const std::string& source : work.sources) {
    EXPECT_TRUE(work.gets[token]->result == IBNEM_OK && work.gets[token]->data == source);
    EXPECT_EQ(at_peer.tokens_read[token], token);
    ++token;
  }
}

TEST(TwoEnds, EverythingArrivesOnceAndInOrderAndThenBothClose) {
  std::uint64_t reconnects = 0;
  std::uint64_t replays = 0;
  std::uint64_t rejections = 0;
  for_all_seeds([&](std::mt19937& random) {
    as_caller();
    TimePoint now{1h};
    Faults faults{true, random};
    End a(0, faults, now);
    End b(1, faults, now);
    Work of_a;
    Work of_b;
    const auto run = [&] {
      now += 2ms;
      a.run(b);
      b.run(a);
    };
    const auto run_until = [&](const auto& condition) {
      for (int turns = 0; turns < 5000 && !condition(); ++turns) {
        run();
        a.host.deliver();
        b.host.deliver();
      }
      return condition();
    };

    for (int turn = 0; turn < 60; ++turn) {
      act(a, b, of_a, random);
      act(b, a, of_b, random);
      run();
    }
    App& at_a = a.app(b);
    App& at_b = b.app(a);
    at_a.stream->steer({Control::kResume});
    at_b.stream->steer({Control::kResume});
    ASSERT_TRUE(run_until([&] {
      return at_a.received.size() >= of_b.sent.size() && at_b.received.size() >= of_a.sent.size() &&
             at_a.tokens_read.size() >= of_b.gets.size() &&
             at_b.tokens_read.size() >= of_a.gets.size();
    }));
    a.host.close(*at_a.stream, IBNEM_CLOSE);
    b.host.close(*at_b.stream, IBNEM_CLOSE);
    faults.on = false;
    ASSERT_TRUE(run_until([&] { return !a.has_streams() && !b.has_streams(); }));

    expect_done(of_a, at_b);
    expect_done(of_b, at_a);
    for (End* end : {&a, &b}) {
      EXPECT_TRUE(end->host.holds_no_vbuf());
      EXPECT_EQ(end->host.adapters.qps.size() + end->host.adapters.budget.used, 0U);
      EXPECT_EQ(end->host.apps.size(), 1U);
      EXPECT_EQ(end->counters.peers_lost, 0U);
      reconnects += end->counters.reconnects;
      replays += end->host.counters().replayed_packets;
      rejections += end->host.counters().packets_rejected;
    }
  });
  EXPECT_GT(reconnects, 0U);
  EXPECT_GT(replays, 0U);
  EXPECT_GT(rejections, 0U);
}

}  // namespace
}  // namespace ibnem::fake
