// The engine's own life, and its streams' from creation to removal.
#include "transport/engine.h"

namespace ibnem::transport {

Engine::Engine(const ibnem_config& config, const Settings& settings, const MemoryPlan& plan,
               verbs::Devices devices, Counters& counters, const EventFd& wakeup)
    : upcalls_(config.upcalls),
      user_(config.user),
      settings_(settings),
      plan_(plan),
      counters_(counters),
      wakeup_(wakeup),
      devices_(std::move(devices)),
      send_pool_(plan.send),
      low_water_(MemoryPlan::kReserve + std::min(plan.send.capacity() / 2, 16U)) {
  for (unsigned index = 0; index < devices_.size(); ++index) {
    adapters_.push_back(std::make_unique<Adapter>(index, *devices_[index], settings, plan));
  }
}

Stream& Engine::add_stream(const ibnem_caller& caller, bool connects) {
  auto stream = std::make_unique<Stream>(*this);
  stream->caller = std::make_unique<ibnem_caller>(caller);
  stream->connects = connects;
  stream->packets_until_test = settings_.apm_test_interval;
  const Lock lock(mutex_);
  ++backlog_;
  return streams_.insert(std::move(stream));
}

bool Engine::adopt(Stream& stream, void* context) {
  const Lock lock(mutex_);
  if (stream.adopted || (stream.ending && !stream.announced)) return false;
  mark_adopted(stream, context);
  notify(stream);
  return true;
}

void Engine::mark_adopted(Stream& stream, void* context) {
  stream.adopted = true;
  stream.context = context;
  stream.caller.reset();
  --backlog_;
}

std::size_t Engine::backlog() {
  const Lock lock(mutex_);
  return backlog_;
}

void Engine::close(Stream& stream, ibnem_closing how) {
  const Lock lock(mutex_);
  if (how == IBNEM_FORGET) stream.context = nullptr;
  (how == IBNEM_ABANDON ? stream.abandoned : stream.closing) = true;
  stream.stop_holding();
  // If the peer is closing too, this acknowledgement is all that it waits for.
  if (stream.in.owes()) stream.in.request_ack();
  progress(stream, Actor::kCaller);
  notify(stream);
}

void Engine::forget_all() {
  const Lock lock(mutex_);
  finalizing_ = true;
  streams_.for_each([this](Stream& stream) {
    stream.context = nullptr;
    stream.closing = true;
    stream.stop_holding();
    ack_pending_.add(stream);
    notify(stream);
  });
}

void Engine::hold(Stream& stream, bool on) {
  const Lock lock(mutex_);
  if (on == stream.held || stream.closing) return;
  if (on) {
    stream.held = true;
    ++counters_.senders_held;
    return;
  }
  stream.stop_holding();
  stream.in.request_ack();
  progress(stream, Actor::kCaller);
}

void Engine::end(Stream& stream, const std::string& cause) {
  const Lock lock(mutex_);
  if (std::exchange(stream.ending, true)) return;
  stream.cause = cause;
  if (stream.links.empty()) conclude(stream);
}

// Only now that no adapter can touch their buffers may the stream's requests fail.
void Engine::conclude(Stream& stream) {
  stream.concluded = true;
  stream.unposted = stream.open = nullptr;
  stream.open_room = 0;
  while (memory::Vbuf* vbuf = stream.retransmit_queue.pop()) send_pool_.release(vbuf);
  while (ibnem_op* op = stream.queue.pop()) finish(stream, *op, IBNEM_FAILED);
  while (Get* get = stream.gets.pop()) {
    get->verdict = IBNEM_FAILED;
    settle(stream, *get);
  }
  if (stream.adopted || stream.announced || !stream.backlog.empty()) {
    stream.announced = true;
    ready_.add(stream);
  }
  notify(stream);
}

bool Engine::remove_if_done(Stream& stream) {
  const Lock lock(mutex_);
  if (!stream.released && !(stream.concluded && !stream.announced)) return false;
  if (!stream.adopted) --backlog_;
  ready_.remove(stream);
  blocked_.remove(stream);
  ack_pending_.remove(stream);
  open_.remove(stream);
  notified_.remove(stream);
  streams_.erase(stream.id);
  return true;
}

void Engine::notify(Stream& stream) {
  notified_.add(stream);
  wake_service();
}

void Engine::wake_service() {
  if (!std::exchange(wakeup_pending_, true)) wakeup_.signal();
}

std::vector<Stream*> Engine::take_notified() {
  std::vector<Stream*> streams;
  const Lock lock(mutex_);
  wakeup_pending_ = false;
  streams.reserve(notified_.size());
  while (Stream* stream = notified_.pop()) streams.push_back(stream);
  return streams;
}

bool Engine::refresh_devices(verbs::Devices& copy, unsigned& generation) {
  if (generation == devices_generation_) return false;
  const verbs::Devices old = std::move(copy);  // closing an adapter must wait for the unlock
  const Lock lock(mutex_);
  copy = devices_;
  generation = devices_generation_;
  return true;
}

Counters Engine::snapshot() {
  const Lock lock(mutex_);
  Counters now = counters_;
  now.pinned_bytes = pinned_bytes();
  for (const auto& adapter : adapters_) {
    now.srq_fill = std::max<std::uint64_t>(now.srq_fill, adapter->receives.level.level());
    now.srq_posted = std::max<std::uint64_t>(now.srq_posted, adapter->receives.posted());
    if (devices_[adapter->index]) now.queue_pairs += devices_[adapter->index]->queue_pairs();
  }
  return now;
}

}  // namespace ibnem::transport
