#include "connection/peer_table.h"

#include "wire/port_list.h"

namespace ibnem::connection {

PeerEntry& PeerTable::add(StreamName name, const wire::Identity& remote, const ibnem_caller& caller,
                          TimePoint now) {
  if (size_ == buckets_.size()) grow_index();
  auto entry = std::make_unique<PeerEntry>(plane_, cm_, name, remote, caller, now);
  const std::uint32_t id = entry->id();
  if (id >= slots_.size()) slots_.resize(id + 1);
  slots_[id] = {std::move(entry), nullptr, name.peer_cookie};
  link(id);
  ++size_;
  return *slots_[id].entry;
}

void PeerTable::grow_index() {
  buckets_ = std::vector(2 * buckets_.size(), kEnd);
  for (std::uint32_t id = 0; id < slots_.size(); ++id) {
    if (slots_[id].entry || slots_[id].record) link(id);
  }
}

void PeerTable::erase(std::uint32_t id) {
  std::uint32_t* at = &bucket(slots_[id].cookie);
  while (*at != id) at = &slots_[*at].next;
  *at = slots_[id].next;
  slots_[id] = {};
  --size_;
}

PeerEntry* PeerTable::find(std::uint32_t id, TimePoint now) {
  if (id >= slots_.size()) return nullptr;
  Slot& slot = slots_[id];
  if (!slot.record) return slot.entry.get();
  wire::Reader reader(std::span(slot.record.get(), slot.record_size));
  Peer::Resting resting{};
  wire::Identity remote{slot.cookie};
  bool claimed = false;
  reader(resting);
  reader.flags(claimed);
  reader.count(remote.host, wire::kMaxHostName);
  for (char& letter : remote.host) reader(letter);
  remote.ports = wire::read_ports(reader);
  slot.entry = std::make_unique<PeerEntry>(plane_, cm_, id, remote, resting, now);
  slot.entry->claimed = claimed;
  slot.record.reset();
  let_rest(*slot.entry);
  return slot.entry.get();
}

void PeerTable::rest(Slot& slot) {
  const Remote& remote = slot.entry->peer.context().remote;
  wire::Writer writer;
  writer(slot.entry->peer.resting());
  writer.flags(slot.entry->claimed);
  writer.count(remote.host(), wire::kMaxHostName);
  writer.append(remote.bytes());
  slot.record_size = writer.bytes().size();
  slot.record = std::make_unique<std::byte[]>(slot.record_size);
  std::copy_n(writer.bytes().begin(), slot.record_size, slot.record.get());
  slot.entry.reset();
}

std::vector<PeerEntry*> PeerTable::with_cookie(std::uint64_t cookie, TimePoint now) {
  std::vector<PeerEntry*> found;
  for (std::uint32_t id = bucket(cookie); id != kEnd; id = slots_[id].next) {
    if (slots_[id].cookie == cookie) found.push_back(find(id, now));
  }
  return found;
}

std::vector<PeerEntry*> PeerTable::awake() const {
  std::vector<PeerEntry*> found;
  for (const Slot& slot : slots_) {
    if (slot.entry) found.push_back(slot.entry.get());
  }
  return found;
}

void PeerTable::let_rest(PeerEntry& entry) {
  if (entry.peer.can_rest() && !std::exchange(entry.drowsy, true)) drowsy_.push_back(entry.id());
}

void PeerTable::rest_oldest() {
  for (; drowsy_.size() > kDrowsy; drowsy_.pop_front()) {
    Slot& slot = slots_[drowsy_.front()];
    if (slot.entry && std::exchange(slot.entry->drowsy, false) && slot.entry->timer.due == kNever &&
        slot.entry->peer.can_rest()) {
      rest(slot);
    }
  }
}

}  // namespace ibnem::connection
