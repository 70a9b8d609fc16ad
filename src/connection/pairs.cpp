#include "connection/pairs.h"

namespace ibnem::connection {

TimePoint Pairs::step(Connection& main, Events events, TimePoint now) {
  PeerContext& context = main.lane().context;
  const bool up = main.state() == State::kUp;
  const bool on_segments = up && main.on_segments();
  if (on_segments && context.claim.has_place() && context.paths().has_srqs(main.path())) {
    context.deny_pair();
    events.awaits_pair = false;
  }
  if (!context.claim.has_place()) {
    if (rails_) rails_->release_all();
    bids_ = on_segments && (events.awaits_pair || events.earned_pair);
    return kNever;
  }
  if (events.wants_rails || (on_segments && events.awaits_pair)) rails_for(main);
  events.wants_rails = events.wants_rails || on_segments;
  const TimePoint next = rails_ ? rails_->step(events, now) : kNever;
  const bool rail_is_due =
      on_segments && rails_ && !rails_->has_state(State::kUp) &&
      (rails_->has_state(State::kConnecting) || rails_->has_state(State::kAccepting));
  if (events.awaits_pair && up && !rail_is_due) {
    context.data_path.offer_rdma(stream::RdmaOffer::kAll);
  }
  return next;
}

bool Pairs::take_place(Connection& main, TimePoint now) {
  PeerContext& context = main.lane().context;
  if (context.claim.has_place()) return true;
  if (!context.claim.take_place(context.cm.places, context.data_path)) return false;
  Counters& counters = context.cm.counters;
  counters.rc_peers_peak = context.cm.places.peak();
  if (main.state() == State::kUp) ++counters.pairs_earned;
  context.heat(now);  // or its traffic from now on would be spread over all the time before
  if (bids_ && context.paths().has_srqs(main.path())) main.open(main.path(), now);
  bids_ = false;
  return true;
}

void Pairs::deny_place(const Connection& main) {
  main.lane().context.deny_pair();
  bids_ = false;
}

void Pairs::yield_place(Connection& main, TimePoint now) {
  PeerContext& context = main.lane().context;
  context.deny_pair();
  if (rails_) rails_->release_all();
  if (!main.on_segments()) main.open(main.path(), now);
  ++context.cm.counters.connections_recycled;
}

void Pairs::on_refusal(Connection& main, const wire::Datagram& refusal, TimePoint now) {
  PeerContext& context = main.lane().context;
  if (refusal.lane != 0) {
    if (main.on_segments()) context.deny_pair();
  } else if (main.state() == State::kConnecting && !main.on_segments() && !main.answered() &&
             refusal.epoch == main.lane().epochs.current()) {
    context.deny_pair();
    main.open(main.path(), now);
  }
}

Rails& Pairs::rails_for(const Connection& main) {
  if (!rails_) rails_ = std::make_unique<Rails>(main);
  return *rails_;
}

void Pairs::release(const Connection& main) {
  if (rails_) rails_->release_all();
  main.lane().context.release_place();
}

void Pairs::drop(const Connection& main) {
  if (rails_) rails_->drop_all();
  main.lane().context.release_place();
}

}  // namespace ibnem::connection
