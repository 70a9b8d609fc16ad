#include <ibnem/ibnem.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "support/text.h"
#include "transport/endpoint.h"
#include "transport/summary.h"

namespace {

using ibnem::calling_thread;
using ibnem::stream::BoundStream;
using ibnem::transport::Endpoint;
using ControlType = ibnem::wire::ControlMessage::Type;

// Calls of this interface do not overlap, so whichever thread makes one is the calling thread.
Endpoint& self(ibnem_endpoint* endpoint) ASSUMES(calling_thread) {
  return *static_cast<Endpoint*>(endpoint);
}

BoundStream& self(ibnem_stream* stream) ASSUMES(calling_thread) {
  return *static_cast<BoundStream*>(stream);
}

// No exception may cross into C. In practice only allocation throws.
template <typename T, typename Call>
T guarded(T fallback, Call call, char* message = nullptr) noexcept {
  try {
    return call();
  } catch (const std::exception& failure) {
    if (message != nullptr) {
      std::snprintf(message, IBNEM_MESSAGE_SIZE, "ibnem: internal failure: %s", failure.what());
    } else {
      std::fprintf(stderr, "ibnem: internal failure: %s\n", failure.what());
    }
    return fallback;
  }
}

template <typename Call>
void guarded(Call call) noexcept {
  guarded(0, [&] {
    call();
    return 0;
  });
}

void explain(const ibnem::Log& log, const ibnem::Error& error, char* message) {
  std::snprintf(message, IBNEM_MESSAGE_SIZE, "ibnem: %s %s", log.who().c_str(),
                error.message.c_str());
}

ibnem_stream* unwrap(ibnem_endpoint* endpoint, ibnem::Result<ibnem_stream*> stream, char* message) {
  if (stream) return *stream;
  explain(self(endpoint).log(), stream.error(), message);
  return nullptr;
}

template <typename Prepare>
ibnem_status start_transfer(ibnem_stream* stream, Prepare prepare) {
  auto* transfer = guarded<ibnem::stream::Transfer*>(nullptr, [&] { return prepare().release(); });
  return transfer != nullptr ? self(stream).take_transfer(transfer) : IBNEM_USE_COPY;
}

// A link that trains or an adapter that resets takes some seconds. A node with no cable should not
// keep the job for much longer.
ibnem_status create(const ibnem_config& config, ibnem_endpoint*& endpoint, char* message) {
  using namespace std::chrono_literals;
  const ibnem::Member member = ibnem::transport::member_of(config);
  auto settings = ibnem::transport::settle_settings(member);
  const ibnem::Log log(member, settings && settings->syslog);
  if (!settings) {
    explain(log, settings.error(), message);
    return IBNEM_FAILED;
  }
  const std::chrono::seconds patience(
      config.needs_network != 0 ? std::min<std::uint64_t>(settings->recovery_timeout, 10) : 0);
  const ibnem::TimePoint deadline = ibnem::Clock::now() + patience;
  for (bool first = true;; first = false) {
    auto selection = ibnem::verbs::select_ports(*settings, config.rank_on_node);
    auto created =
        selection ? Endpoint::create(config, *settings, std::move(*selection)) : selection.error();
    if (created) {
      endpoint = created->release();
      return IBNEM_OK;
    }
    const int code = created.error().code;
    if ((code != ENETDOWN && code != EIO) || ibnem::Clock::now() >= deadline) {
      explain(log, created.error(), message);
      return selection ? IBNEM_FAILED : IBNEM_NO_ADAPTER;
    }
    if (first && config.rank == 0) {
      log.say(ibnem::concat("waits up to ", patience.count(), " s for a port to come up."));
    }
    std::this_thread::sleep_for(100ms);
  }
}

}  // namespace

ibnem_status ibnem_create(const ibnem_config* config, ibnem_endpoint** endpoint,
                          char message[IBNEM_MESSAGE_SIZE]) {
  *endpoint = nullptr;
  return guarded(
      IBNEM_FAILED, [&] { return create(*config, *endpoint, message); }, message);
}

void ibnem_destroy(ibnem_endpoint* endpoint) {
  const std::unique_ptr<Endpoint> owned(static_cast<Endpoint*>(endpoint));
  if (owned) guarded([&] { self(endpoint).finalize(); });
}

int ibnem_write_card(ibnem_endpoint* endpoint, char* to, size_t size) {
  return guarded(0, [&] {
    const std::string card = size != 0 ? self(endpoint).card_within(size - 1) : "";
    if (card.size() >= size || !ibnem::wire::decode_card(card)) return 0;
    std::memcpy(to, card.c_str(), card.size() + 1);
    return 1;
  });
}

const char* ibnem_card(ibnem_endpoint* endpoint) {
  return self(endpoint).card().c_str();
}

// FNV-1a: the same on every node, which std::hash need not be.
uint64_t ibnem_group_hash(const char* group) {
  uint64_t hash = 0xcbf29ce484222325;
  for (; *group != '\0'; ++group) hash = (hash ^ static_cast<uint8_t>(*group)) * 0x100000001b3;
  return hash;
}

size_t ibnem_eager_threshold(const ibnem_endpoint* endpoint) {
  return static_cast<const Endpoint*>(endpoint)->settings().eager_threshold;
}

ibnem_amount ibnem_unexpected_budget(const ibnem_endpoint* endpoint) {
  const ibnem::Settings& settings = static_cast<const Endpoint*>(endpoint)->settings();
  return {settings.unexpected_max_count, settings.unexpected_max_size};
}

const char* ibnem_who(const ibnem_endpoint* endpoint) {
  return static_cast<const Endpoint*>(endpoint)->log().who().c_str();
}

void ibnem_say(const ibnem_endpoint* endpoint, const char* what) {
  guarded([&] { static_cast<const Endpoint*>(endpoint)->log().say(what); });
}

void ibnem_show_pending(ibnem_endpoint* endpoint, const ibnem_pending* some, size_t listed,
                        uint64_t count) {
  guarded([&] { self(endpoint).inspector().show_pending({some, listed}, count); });
}

int ibnem_counter(ibnem_endpoint* endpoint, const char* name, uint64_t* value) {
  return guarded(0, [&] {
    for (const ibnem::Counter& counter : ibnem::counter_table()) {
      if (std::strcmp(counter.name, name) != 0) continue;
      *value = static_cast<Endpoint*>(endpoint)->inspector().counters().*counter.member;
      return 1;
    }
    return 0;
  });
}

ibnem_stream* ibnem_open(ibnem_endpoint* endpoint, const char* card, int rank, void* context,
                         char message[IBNEM_MESSAGE_SIZE]) {
  return guarded<ibnem_stream*>(
      nullptr, [&] { return unwrap(endpoint, self(endpoint).open(card, rank, context), message); },
      message);
}

ibnem_stream* ibnem_connect(ibnem_endpoint* endpoint, const char* card, int tag, void* context,
                            char message[IBNEM_MESSAGE_SIZE]) {
  return guarded<ibnem_stream*>(
      nullptr,
      [&] { return unwrap(endpoint, self(endpoint).connect(card, tag, context), message); },
      message);
}

void ibnem_add_name_server(ibnem_endpoint* endpoint, const char* card) {
  guarded([&] { self(endpoint).add_name_server(card); });
}

int ibnem_watch(ibnem_stream* stream, ibnem_wait wait) {
  return self(stream).watch(wait);
}

int ibnem_offers_rdma(ibnem_stream* stream, size_t bytes) {
  return self(stream).offers_rdma(bytes);
}

int ibnem_carried(ibnem_stream* stream) {
  return self(stream).carried();
}

void ibnem_close(ibnem_stream* stream, ibnem_closing how) {
  guarded([&] {
    const ibnem::DataGuard guard(self(stream).shared.mutex);
    self(stream).close(how);
  });
}

void ibnem_hold(ibnem_stream* stream, uint16_t context) {
  guarded([&] { self(stream).steer({ControlType::kHold, context}); });
}

void ibnem_want(ibnem_stream* stream, uint16_t context, int32_t tag) {
  guarded([&] { self(stream).steer({ControlType::kWant, context, static_cast<uint32_t>(tag)}); });
}

void ibnem_resume(ibnem_stream* stream, uint16_t context) {
  guarded([&] { self(stream).steer({ControlType::kResume, context}); });
}

ibnem_sent ibnem_send_eager(ibnem_stream* stream, ibnem_eager_header header, const void* data,
                            size_t bytes) {
  return guarded(IBNEM_NOT_SENT, [&] { return self(stream).send_eager(header, data, bytes); });
}

int ibnem_send_short(ibnem_stream* stream, uint64_t word, const void* data, size_t bytes) {
  return guarded(false, [&] { return self(stream).send_short(word, data, bytes); });
}

int ibnem_try_send(ibnem_stream* stream, const void* header, size_t header_bytes, const void* data,
                   size_t data_bytes) {
  return guarded(false,
                 [&] { return self(stream).try_send(header, header_bytes, data, data_bytes); });
}

ibnem_status ibnem_send(ibnem_stream* stream, ibnem_op* op) {
  return guarded(IBNEM_PENDING, [&] { return self(stream).send(*op); });
}

ibnem_registration* ibnem_register(ibnem_endpoint* endpoint, ibnem_stream* stream,
                                   const void* buffer, size_t bytes, ibnem_remote_buffer* remote) {
  return guarded<ibnem_registration*>(nullptr, [&] {
    return self(endpoint)
        .registrar()
        .register_source(self(stream), buffer, bytes, *remote)
        .release();
  });
}

void ibnem_deregister(ibnem_registration* registration) {
  std::unique_ptr<ibnem_registration>(registration).reset();
}

ibnem_status ibnem_get(ibnem_endpoint* endpoint, ibnem_stream* stream, ibnem_op* op,
                       const ibnem_remote_buffer* remote, void* buffer, size_t bytes) {
  return start_transfer(stream, [&] {
    return self(endpoint).registrar().prepare_get(self(stream), *op, *remote, buffer, bytes);
  });
}

void ibnem_expose(ibnem_endpoint* endpoint, ibnem_stream* stream, ibnem_registration** registration,
                  ibnem_remote_buffer* remote) {
  guarded([&] { self(endpoint).registrar().expose(self(stream), *registration, *remote); });
}

ibnem_status ibnem_transfer(ibnem_endpoint* endpoint, ibnem_stream* stream, ibnem_op* op,
                            ibnem_direction direction, const ibnem_remote_buffer* remote,
                            const ibnem_block* blocks, size_t count) {
  return start_transfer(stream, [&] {
    return self(endpoint).registrar().prepare_transfer(self(stream), *op, direction, *remote,
                                                       {blocks, count});
  });
}

void ibnem_count_copied(ibnem_endpoint* endpoint, size_t bytes) {
  self(endpoint).registrar().count_copied(bytes);
}

int ibnem_start_progress(ibnem_endpoint* endpoint) {
  return guarded(false, [&] { return self(endpoint).start_progress(); });
}

void ibnem_demand_progress(ibnem_endpoint* endpoint, ibnem_demand demand) {
  if (auto* async = self(endpoint).async_progress()) async->demand(demand);
}

void ibnem_stop_progress(ibnem_endpoint* endpoint) {
  static_cast<Endpoint*>(endpoint)->stop_progress();
}

int64_t ibnem_poll(ibnem_endpoint* endpoint, ibnem_activity activity) {
  return guarded<int64_t>(
      0, [&] { return self(endpoint).poll(activity) / std::chrono::nanoseconds(1); });
}

void ibnem_spin(ibnem_endpoint* endpoint) {
  guarded([&] { self(endpoint).spin(); });
}

void ibnem_sleep(ibnem_endpoint* endpoint, int64_t nanoseconds) {
  guarded([&] { static_cast<Endpoint*>(endpoint)->sleep(std::chrono::nanoseconds(nanoseconds)); });
}
