#include "transport/inspector.h"

namespace ibnem::transport {
namespace {

// A rank that polls shows what is pending once a second.
constexpr Duration kShownLately = 1500ms;

std::optional<int> unless_negative(int number) {
  return number >= 0 ? std::optional(number) : std::nullopt;
}

StreamRecord record_of(const connection::PeerEntry& entry) {
  constexpr std::array kStates{"idle", "connecting", "connecting", "up", "recovering", "closing"};
  const connection::PeerContext& context = entry.peer.context();
  const connection::Connection& main = entry.peer.main();
  const stream::Stream& stream = entry.data_path.stream();
  StreamRecord record{
      context.rank, std::string(context.remote.host()), kStates.at(static_cast<int>(main.state())),
      main.on_segments(),
      main.state() != connection::State::kDown ? context.describe(main.path()) : ""};
  const DataGuard guard(stream.shared.mutex);
  record.credits = stream.tx.window().credits();
  record.unacknowledged = stream.tx.window().unacknowledged();
  record.undelivered = stream.rx.window.received() - stream.rx.window.consumed();
  record.has_queued_sends = stream.tx.has_ops();
  record.awaited = stream.watched;
  return record;
}

}  // namespace

Counters Inspector::counters() {
  const ControlGuard guard(control_.mutex);
  Counters sum = control_.counters;
  registrar_.add_counts(sum);
  const DataGuard data(shared_.mutex);
  for (const Counter& counter : counter_table()) {
    sum.*counter.member += shared_.counters.*counter.member;
  }
  sum.pinned_bytes = hcas_.pinned_bytes();
  sum.pinned_bytes_peak = hcas_.pinned_bytes_peak();
  for (const auto& hca : hcas_) {
    sum.srq_fill = std::max<std::uint64_t>(sum.srq_fill, hca->srq.level.level());
    sum.srq_posted = std::max<std::uint64_t>(sum.srq_posted, hca->srq.posted());
    sum.srq_fill_peak = std::max<std::uint64_t>(sum.srq_fill_peak, hca->level_peak);
    sum.srq_posted_peak = std::max<std::uint64_t>(sum.srq_posted_peak, hca->posted_peak);
    if (hca->device()) sum.queue_pairs += hca->device()->queue_pairs();
  }
  return sum;
}

Record Inspector::record() {
  Record record{member_, started_ms_, wall_milliseconds(), false, counters()};
  const ControlGuard guard(control_.mutex);
  const connection::ConnectionManager& cm = control_.cm;
  record.links = cm.faults;
  for (const verbs::Port& port : cm.ports()) {
    const auto& [faults, flaps] = cm.troubles[record.ports.size()];
    record.ports.push_back(
        {port.name, port.guid, port.address.gigabits, port.address.active, {}, faults, flaps});
  }
  const DataGuard data(shared_.mutex);
  for (const auto& hca : hcas_) {
    hca->qps.for_each([this](hca::RcQp& qp) REQUIRES(data_lock) { shared_.collect_bytes(qp); });
  }
  for (std::size_t at = 0; at < record.ports.size(); ++at) {
    const verbs::Port& port = cm.ports()[at];
    PortBytes& bytes = record.ports[at].bytes = shared_.port_bytes[at];
    for (const auto& qp : hcas_[port.address.adapter].segment_qps) {
      if (qp->port_number == port.number) bytes.sent += qp->bytes_sent();
    }
  }
  return record;
}

void Inspector::show_pending(std::span<const ibnem_pending> some, std::uint64_t count) {
  const TimePoint now = Clock::now();
  const DataGuard guard(shared_.mutex);
  pending_.assign(some.begin(), some.end());
  pending_count_ = count;
  shown_at_ = now;
}

Activity Inspector::activity() {
  Activity activity;
  add_streams(activity);
  const DataGuard guard(shared_.mutex);
  activity.free_send_buffers = shared_.send_pool.vbufs().available();
  const Duration age = Clock::now() - shown_at_;
  activity.in_mpi = progress_.asleep() || age < kShownLately;
  if (!activity.in_mpi) return activity;
  activity.pending_count = pending_count_;
  for (const ibnem_pending& one : pending_) {
    activity.pending.push_back({one.kind, unless_negative(one.peer), unless_negative(one.rank),
                                unless_negative(one.tag), one.context, one.bytes,
                                one.seconds + static_cast<std::uint64_t>(age / 1s)});
  }
  return activity;
}

// Those with something to wait for come first.
void Inspector::add_streams(Activity& activity) {
  const ControlGuard guard(control_.mutex);
  const connection::PeerTable& table = control_.directory.entries();
  activity.stream_count = table.size();
  std::vector<StreamRecord>& streams = activity.streams;
  for (const connection::PeerEntry* entry : table.awake()) streams.push_back(record_of(*entry));
  const auto order = [](const StreamRecord& stream) {
    return std::pair(!stream.awaited && !stream.has_queued_sends && stream.unacknowledged == 0,
                     stream.rank);
  };
  std::sort(streams.begin(), streams.end(),
            [&](const auto& a, const auto& b) { return order(a) < order(b); });
  streams.resize(std::min(streams.size(), Activity::kMostListed));
}

}  // namespace ibnem::transport
