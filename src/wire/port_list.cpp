#include "wire/port_list.h"

#include <algorithm>

namespace ibnem::wire {
namespace {

constexpr std::size_t kMostGidBytes = 100;

// The fields that ports of one node often share, or that follow from the previous port's.
struct Record {
  std::uint8_t index = UINT8_MAX;
  std::uint8_t adapter = UINT8_MAX;
  std::uint16_t revision = 1;
  std::uint32_t cm_qpn = 0;
  std::uint16_t gigabits = 0;
  std::array<std::uint8_t, 3> kind{};  // flags; the MTU and LMC; members
  std::uint16_t manager_lid = 0;
  std::uint16_t lid = 0;

  // What the next record is taken to hold where it does not say otherwise.
  [[nodiscard]] Record successor() const {
    Record next = *this;
    ++next.index;
    ++next.adapter;
    return next;
  }
};

void for_each_field(Record& record, const Record& usual, auto visit) {
  visit(1U << 0, record.index, usual.index);
  visit(1U << 1, record.adapter, usual.adapter);
  visit(1U << 2, record.revision, usual.revision);
  visit(1U << 3, record.cm_qpn, usual.cm_qpn);
  visit(1U << 4, record.gigabits, usual.gigabits);
  visit(1U << 5, record.kind, usual.kind);
  visit(1U << 6, record.manager_lid, usual.manager_lid);
  visit(1U << 7, record.lid, usual.lid);
}

enum Flag : std::uint8_t {
  kEthernet = 1,
  kNeedsGrh = 2,
  kActive = 4,
  kMigrates = 8,
  kLacksSrq = 16
};

Record to_record(const PortAddress& port, std::uint8_t index) {
  const auto flags =
      static_cast<std::uint8_t>((port.ethernet ? kEthernet : 0) | (port.needs_grh ? kNeedsGrh : 0) |
                                (port.active ? kActive : 0) | (port.migrates ? kMigrates : 0) |
                                (port.lacks_srq ? kLacksSrq : 0));
  return {index,
          port.adapter,
          port.revision,
          port.cm_qpn,
          port.gigabits,
          {flags, static_cast<std::uint8_t>(port.mtu | port.lmc << 4), port.members},
          port.manager_lid,
          port.lid};
}

PortAddress from_record(const Record& record) {
  const auto [flags, sizes, members] = record.kind;
  return {.cm_qpn = record.cm_qpn,
          .revision = record.revision,
          .lid = record.lid,
          .manager_lid = record.manager_lid,
          .gigabits = record.gigabits,
          .adapter = record.adapter,
          .members = members,
          .lmc = static_cast<std::uint8_t>(sizes >> 4),
          .mtu = static_cast<std::uint8_t>(sizes & 15),
          .ethernet = (flags & kEthernet) != 0,
          .needs_grh = (flags & kNeedsGrh) != 0,
          .active = (flags & kActive) != 0,
          .migrates = (flags & kMigrates) != 0,
          .lacks_srq = (flags & kLacksSrq) != 0};
}

// Writes a GID without the bytes that it begins with in common with the last of its family.
class GidCoder {
 public:
  void write(Writer& writer, const Gid& gid) {
    const auto family = static_cast<unsigned>(gid.family());
    const std::size_t common = gid.bytes_in_common(last_[family]);
    writer(static_cast<std::uint8_t>(common | family << 5 | (gid.roce_v1 ? 0x80 : 0)));
    for (const std::uint8_t byte : std::span(gid.bytes).subspan(common)) writer(byte);
    last_[family] = gid;
  }

  Gid read(Reader& reader) {
    std::uint8_t head = 0;
    reader(head);
    const unsigned family = head >> 5 & 3;
    const std::size_t common = head & 31;
    if (!reader.require(family < last_.size() && common <= sizeof(Gid::bytes))) return {};
    Gid& gid = last_[family];
    for (std::uint8_t& byte : std::span(gid.bytes).subspan(common)) reader(byte);
    gid.roce_v1 = (head & 0x80) != 0;
    return gid;
  }

 private:
  std::array<Gid, 3> last_{{{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}}, {{0xfe, 0x80}}, {}}};
};

struct PortCoder {
  void write(Writer& writer, const PortAddress& port, std::uint8_t index) {
    Record record = to_record(port, index);
    const Record usual = last.successor();
    std::uint8_t changes = 0;
    for_each_field(record, usual, [&](unsigned bit, const auto& field, const auto& expected) {
      if (field != expected) changes |= bit;
    });
    writer(changes);
    for_each_field(record, usual, [&](unsigned bit, const auto& field, const auto& /*expected*/) {
      if ((changes & bit) != 0) writer(field);
    });
    writer(port.label);
    writer.count(port.gids, kMaxGids);
    for (const Gid& gid : port.gids) gids.write(writer, gid);
    last = record;
  }

  // Its index is then `last.index`.
  PortAddress read(Reader& reader) {
    std::uint8_t changes = 0;
    reader(changes);
    last = last.successor();
    for_each_field(last, last, [&](unsigned bit, auto& field, const auto& /*expected*/) {
      if ((changes & bit) != 0) reader(field);
    });
    PortAddress port = from_record(last);
    reader(port.label);
    reader.count(port.gids, kMaxGids);
    for (Gid& gid : port.gids) gid = gids.read(reader);
    return port;
  }

  Record last;
  GidCoder gids;
};

}  // namespace

void write_ports(Writer& writer, std::span<const PortAddress> ports,
                 std::span<const std::uint8_t> order, std::size_t room) {
  constexpr std::size_t kCounts = 2;
  Writer records;
  PortCoder coder;
  std::uint8_t listed = 0;
  for (const std::uint8_t index : order) {
    if (index >= ports.size() || !ports[index].known) continue;
    const std::size_t size_before = records.bytes().size();
    const PortCoder coder_before = coder;
    coder.write(records, ports[index], index);
    if (writer.bytes().size() + kCounts + records.bytes().size() <= room) {
      ++listed;
    } else {
      records.truncate(size_before);
      coder = coder_before;
    }
  }
  writer.count(ports, kMaxPorts);
  writer(listed);
  writer.append(records.bytes());
}

std::vector<PortAddress> read_ports(Reader& reader) {
  std::vector<PortAddress> ports;
  reader.count(ports, kMaxPorts);
  for (PortAddress& port : ports) port.known = false;
  std::uint8_t listed = 0;
  reader(listed);
  for (PortCoder coder; listed > 0; --listed) {
    PortAddress port = coder.read(reader);
    if (!reader.require(coder.last.index < ports.size())) break;
    ports[coder.last.index] = std::move(port);
  }
  return ports;
}

std::size_t gids_that_fit(std::span<const Gid> gids) {
  Writer writer;
  GidCoder coder;
  std::size_t count = 0;
  for (; count < std::min<std::size_t>(gids.size(), kMaxGids); ++count) {
    coder.write(writer, gids[count]);
    if (writer.bytes().size() > kMostGidBytes) break;
  }
  return count;
}

}  // namespace ibnem::wire
