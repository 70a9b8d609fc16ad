// What processes say to each other over UD. docs/protocol.md is the specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "wire/identity.h"

namespace ibnem::wire {

inline constexpr std::size_t kMaxDatagram = 384;
inline constexpr unsigned kMaxQpsPerPort = 4;
// Lane 0 carries a stream's packets. The others, its rails, carry only RDMA reads.
inline constexpr unsigned kMaxLanes = 1 + kMaxPorts * kMaxQpsPerPort;

enum class Type : std::uint8_t {
  kRequest,
  kReply,
  kReady,
  kRefuse,
  kRelease,
  kBye,
  kByeAck,
  kPing,
  kPong,
  kProposeAlternate,
  kAcceptAlternate,
  kMoved,
  kMovedAck,
  kSeek,
  kFound,
};

// These belong to no stream.
inline bool is_about_names(Type type) {
  return type >= Type::kMoved;
}

enum class Refusal : std::uint8_t { kNone, kWrongCookie, kGone, kFinalizing, kBusy, kNoPair };

// kConnect and kAccept are the two ends of connect and accept's temporary stream.
enum class StreamKind : std::uint8_t { kPeer, kConnect, kAccept };

// A pair of ports, each an index into its process's list. On InfiniBand the bits are the path bits
// of their LIDs, and on RoCE indexes into their lists of GIDs.
struct Path {
  std::uint8_t local = 0;
  std::uint8_t remote = 0;
  std::uint8_t local_bits = 0;
  std::uint8_t remote_bits = 0;

  [[nodiscard]] Path mirrored() const { return {remote, local, remote_bits, local_bits}; }
  [[nodiscard]] bool same_ports(Path other) const {
    return local == other.local && remote == other.remote;
  }
  bool operator==(const Path&) const = default;
};

// Each end states its own, and both use the lesser, or the features that they share.
struct Terms {
  std::uint32_t buffer_size = 0;
  std::uint32_t max_read = 0;
  std::uint16_t window = 0;
  std::uint8_t read_depth = 0;
  std::uint16_t features = 0;  // unknown bits are ignored

  bool operator==(const Terms&) const = default;
};

// Where one end stands in a stream.
struct Position {
  std::uint32_t id = 0;
  std::uint32_t received = 0;
  std::uint32_t consumed = 0;

  bool operator==(const Position&) const = default;
};

// Every field is as its sender sees it.
struct Datagram {
  Type type = Type::kPing;
  std::uint64_t target_cookie = 0;
  Identity sender;  // with as many of its ports as fit, and always the one that it sends from
  std::uint8_t list_from = kMaxPorts;      // the others are listed from this one on, and round
  std::uint8_t first_unknown = kMaxPorts;  // of the target's ports; its answer lists from there
  Path path;                               // that this datagram takes

  StreamKind kind = StreamKind::kPeer;
  std::uint32_t incarnation = 0;
  std::uint8_t lane = 0;
  std::uint32_t epoch = 0;
  bool resumes = false;   // the stream must already exist at the target
  bool recovers = false;  // this handshake follows a fault
  bool segments = false;  // it is for segments: `qpn` is a UD QP's, and `psn` their epoch
  bool crowded = false;   // the sender may have dropped segments for want of receives
  Refusal refusal = Refusal::kNone;

  std::uint64_t group = 0;
  std::int32_t rank = 0;
  std::int32_t tag = 0;
  Terms terms;
  Position position;
  std::uint32_t qpn = 0;
  std::uint32_t psn = 0;

  Path current;              // of the queue pair whose alternate is proposed
  std::uint32_t serial = 0;  // of that proposal, or of a move

  // Only kSeek and kFound carry these: a third process's cookie, and as many of its ports as fit.
  std::uint64_t subject = 0;
  std::vector<PortAddress> subject_ports;

  bool operator==(const Datagram&) const = default;
};

// It fits a packet of that MTU.
std::vector<std::byte> encode(const Datagram& datagram, std::uint8_t mtu = kMtu4096);
// Nothing if the bytes are malformed or of another version.
std::optional<Datagram> decode(std::span<const std::byte> bytes);

}  // namespace ibnem::wire
