// Puts connected queue pairs to work on the data path, and retires them.
#include <algorithm>

#include "support/text.h"
#include "transport/engine.h"

namespace ibnem::transport {
namespace {

constexpr std::uint32_t kWantedInline = 220;  // fills mlx5's 256-byte work request
constexpr int kReadDepth = 16;
// Some kernels never say that a QP has taken its last receive.
constexpr Duration kLongestFlush = 200ms;

// How many QPs must stay free for uses more pressing than this one.
int qps_to_spare(const verbs::Device& device, connection::DataPath::Purpose purpose) {
  using enum connection::DataPath::Purpose;
  const int usable = device.limits().max_qp - device.limits().phys_port_cnt;
  if (purpose == kEssential) return 0;
  return purpose == kFirst ? std::min(usable / 2, 2) : std::max(usable / 2, 4);
}

}  // namespace

Result<std::shared_ptr<verbs::QueuePair>> Engine::DataPath::create_qp(unsigned index,
                                                                      Purpose purpose) {
  const Adapter& adapter = *stream_.engine.adapters_[index];
  const std::shared_ptr<verbs::Device>& device = stream_.engine.devices_[index];
  if (adapter.polled == nullptr) return Error{concat(adapter.name, " has failed")};
  if (device->spare_queue_pairs() <= qps_to_spare(*device, purpose)) {
    return Error{
        concat(adapter.name, " has too few of its ", device->limits().max_qp, " queue pairs left")};
  }
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = adapter.polled;
  wanted.srq = adapter.receives.get();
  wanted.cap = {adapter.send_depth, 0, 1, 0, kWantedInline};
  wanted.qp_type = IBV_QPT_RC;
  auto pair = verbs::QueuePair::create(device, wanted);
  if (pair) (*pair)->events.owner = stream_.id;
  return pair;
}

wire::Terms Engine::DataPath::terms(const verbs::Port& port) const {
  const ibv_device_attr& limits = stream_.engine.devices_[port.address.adapter]->limits();
  const int depth = std::min({kReadDepth, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom});
  return {std::min(stream_.engine.plan_.receive.vbuf_size, port.max_message), port.max_message,
          stream_.engine.plan_.window, static_cast<std::uint8_t>(depth)};
}

wire::Position Engine::DataPath::position() {
  const Lock lock(stream_.engine.mutex_);
  return {stream_.id, stream_.in.received(), stream_.in.consumed()};
}

void Engine::DataPath::acknowledge(wire::Position peer) {
  const Lock lock(stream_.engine.mutex_);
  if (stream_.out.plausible(peer.received, peer.consumed)) {
    stream_.engine.acknowledge(stream_, peer.received, peer.consumed);
  }
}

Status Engine::DataPath::attach(connection::Attachment attachment) {
  Adapter& adapter = *stream_.engine.adapters_[attachment.adapter];
  auto made = std::make_unique<RcQp>(stream_, attachment, adapter.send_depth, adapter.budget);
  const Lock lock(stream_.engine.mutex_);
  const wire::Position& peer = attachment.peer;
  if (!stream_.out.plausible(peer.received, peer.consumed)) {
    return Error{"the peer acknowledges packets that were never sent"};
  }
  RcQp& link = stream_.engine.links_.insert(std::move(made));
  stream_.links.push(&link);
  if (link.lane != 0) return {};
  stream_.inbound = &link;
  stream_.peer_id = peer.id;
  stream_.immediate = peer.id <= wire::ImmediateHeader::kMaxConnectionId &&
                      attachment.terms.window <= wire::ImmediateHeader::kLargestWindow;
  stream_.packet_size = attachment.terms.buffer_size;
  stream_.out.set_size(attachment.terms.window);
  stream_.in.set_size(attachment.terms.window);
  stream_.engine.acknowledge(stream_, peer.received, peer.consumed);
  stream_.progressed = false;
  return {};
}

RcQp& Engine::DataPath::link(std::uint8_t lane) const {
  RcQp* link = stream_.links.front();
  while (!link->attached || link->lane != lane) link = link->next;
  return *link;
}

void Engine::DataPath::start(std::uint8_t lane) {
  const Lock lock(stream_.engine.mutex_);
  RcQp& started = link(lane);
  started.sending = !started.fault;
  started.confirmed = true;
  if (lane == 0) {
    if (started.sending && !stream_.abandoned) stream_.outbound = &started;
    stream_.unposted = stream_.retransmit_queue.front();
    stream_.asked_for_link = false;
    if (!std::exchange(stream_.announced, true)) stream_.engine.ready_.add(stream_);
    // Credits may have come free since the handshake stated them.
    if (stream_.in.received() != 0) stream_.in.request_ack();
  }
  stream_.engine.progress(stream_, Actor::kService);
}

void Engine::DataPath::route(std::uint8_t lane, std::uint8_t port, std::uint16_t gigabits) {
  const Lock lock(stream_.engine.mutex_);
  link(lane).port = port;
  link(lane).gigabits = gigabits;
}

void Engine::DataPath::detach(std::uint8_t lane) {
  Lock lock(stream_.engine.mutex_);
  RcQp& retired = link(lane);
  retired.attached = retired.sending = false;
  if (lane == 0) stream_.inbound = stream_.outbound = nullptr;
  stream_.asked_for_link = false;
  lock.unlock();
  const bool flushes = static_cast<bool>(retired.pair->move_to_error());
  retired.destroy_by = Clock::now() + (flushes ? kLongestFlush : 0ms);
  stream_.engine.dying_.push_back(&retired);
}

void Engine::DataPath::probe(std::uint8_t lane) {
  const Lock lock(stream_.engine.mutex_);
  RcQp& probed = link(lane);
  // Reads that are still out are probe enough.
  if (probed.sending && probed.slots.has_room() && probed.reads_in_flight < 4) {
    stream_.engine.post_read(probed, nullptr, {});
  }
}

connection::Events Engine::DataPath::take_events() {
  connection::Events events;
  const Lock lock(stream_.engine.mutex_);
  for (const RcQp* link : stream_.links) {
    if (link->attached && link->fault) events.faults.push_back(*link->fault);
  }
  events.migration_test_due = std::exchange(stream_.migration_test_due, false);
  events.progressed = std::exchange(stream_.progressed, false);
  events.confirmed = stream_.inbound != nullptr && stream_.inbound->confirmed;
  events.has_work = stream_.has_work();
  events.wants_rails = stream_.wants_rails;
  events.watched = stream_.watched;
  events.closing = stream_.closing;
  events.abandoned = stream_.abandoned;
  return events;
}

void Engine::fault(RcQp& link, bool path_dead, const char* cause) {
  if (!link.attached || link.fault) return;
  link.fault = std::make_unique<connection::Fault>(connection::Fault{link.lane, path_dead, cause});
  link.sending = false;
  if (link.lane == 0) link.stream.outbound = nullptr;
  notify(link.stream);
}

bool Engine::reap_links(TimePoint now, const Adapter* failed) {
  std::erase_if(dying_, [&](RcQp* link) {
    Adapter& adapter = *adapters_[link->adapter];
    Lock lock(mutex_);
    // Some adapters discard a destroyed QP's completions, and with them our receive buffers.
    drain_all(adapter);
    const bool flushed = !link->slots.awaits_completion() &&
                         (link->lane != 0 || link->pair->events.last_receive_reached);
    if (!flushed && now < link->destroy_by && &adapter != failed) return false;
    lock.unlock();
    link->pair.reset();
    lock.lock();
    drain_all(adapter);  // others keep them, and the link's slot must not be reused before
    destroy_link(*link);
    return true;
  });
  return !dying_.empty();
}

void Engine::destroy_link(RcQp& link) {
  Stream& stream = link.stream;
  complete_through(link, link.slots.serial(), IBV_WC_WR_FLUSH_ERR);
  stream.links.remove(&link);
  links_.erase(link.id);
  if (stream.ending && stream.links.empty()) {
    conclude(stream);
  } else {
    progress(stream, Actor::kService);
  }
}

}  // namespace ibnem::transport
