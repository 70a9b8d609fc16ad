#include "node.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace fabric {
namespace {

using Message = std::array<char, IBNEM_MESSAGE_SIZE>;

ibnem_binding bind(void* user, ibnem_stream* stream, const ibnem_caller* caller, void** context) {
  Node& node = *static_cast<Node*>(user);
  if (node.binding != IBNEM_BOUND) return node.binding;
  *context = &node.ends.emplace_back(End{node, stream, *caller});
  ibnem_watch(stream, IBNEM_FOR_NEWS);
  return IBNEM_BOUND;
}

void deliver(void* context, char* data, std::size_t bytes) {
  static_cast<End*>(context)->received.append(data, bytes);
}

void complete(ibnem_op* op, ibnem_status status) {
  static_cast<Op*>(op)->result = status;
}

// In whole elements of 24 bytes where it can, as a datatype engine does.
std::size_t pack(ibnem_op* op, std::size_t offset, void* to, std::size_t most) {
  const std::size_t bytes = most < 24 ? most : most - most % 24;
  std::memcpy(to, static_cast<Op*>(op)->data.data() + offset, bytes);
  return bytes;
}

void read_done(void* context, std::uint32_t token) {
  static_cast<End*>(context)->tokens_read.push_back(token);
}

void ended(void* context, const char* cause) {
  End& end = *static_cast<End*>(context);
  end.ended = true;
  end.cause = cause != nullptr ? cause : "";
}

int enter() {
  return Node::inside.try_lock() ? 1 : 0;
}

int advance() {
  Node::advanced->poll();
  return 0;
}

void leave() {
  Node::inside.unlock();
}

}  // namespace

std::string pattern(std::size_t size, unsigned seed) {
  std::string bytes(size + 8, 0);
  std::uint64_t state = seed;
  for (std::size_t at = 0; at < size; at += 8) {
    state = state * 6364136223846793005 + 1442695040888963407;
    std::memcpy(&bytes[at], &state, 8);
  }
  bytes.resize(size);
  return bytes;
}

Op& End::send(std::string data, bool packed) {
  Op& op = ops.emplace_back();
  sent += data;
  op.order = order;
  op.data = std::move(data);
  if (packed) {
    op.packed_bytes = op.data.size();
  } else {
    op.header = op.data.data();
    op.header_bytes = std::min<std::size_t>(op.data.size(), 48);
    op.body = {op.data.data() + op.header_bytes, op.data.size() - op.header_bytes};
    op.iov = &op.body;
    op.iov_count = 1;
  }
  const bool at_once = !packed && ibnem_try_send(stream, op.header, op.header_bytes,
                                                 op.body.iov_base, op.body.iov_len) != 0;
  op.result = at_once ? IBNEM_OK : ibnem_send(stream, &op);
  return op;
}

void End::send_eager(std::size_t bytes) {
  ibnem_eager_header header{};
  const std::string data = pattern(sizeof header + bytes, sent.size());
  std::memcpy(&header, data.data(), sizeof header);
  const bool alone =
      bytes % 2 == 0 && ibnem_send_short(stream, header.words[0], &data[8], data.size() - 8) != 0;
  if (!alone && ibnem_send_eager(stream, header, &data[sizeof header], bytes) == IBNEM_NOT_SENT) {
    send(data);
  } else {
    sent += data;
  }
}

Op& End::get(const ibnem_remote_buffer& remote) {
  Op& op = ops.emplace_back();
  op.data.resize(remote.bytes);
  op.result = ibnem_get(node.endpoint(), stream, &op, &remote, op.data.data(), op.data.size());
  return op;
}

Op& End::transfer(ibnem_direction direction, const ibnem_remote_buffer& keys, std::uint64_t address,
                  std::string data) {
  Op& op = ops.emplace_back();
  op.data = std::move(data);
  const ibnem_block block{op.data.data(), address, op.data.size()};
  op.result = ibnem_transfer(node.endpoint(), stream, &op, direction, &keys, &block, 1);
  return op;
}

Node::Node(int rank, const Variables& variables, int ranks_on_node) : rank_(rank) {
  const std::string prefix = "MPIR_CVAR_NEMESIS_IB_";
  setenv("IBNEM_SIM_HOST", std::to_string(rank).c_str(), 1);
  for (const auto& [name, value] : variables) setenv((prefix + name).c_str(), value.c_str(), 1);
  ibnem_config config{"fabric",
                      rank,
                      ranks_on_node,
                      {bind, deliver, complete, pack, read_done, ended, enter, advance, leave},
                      this};
  config.size = rank + 1;
  Message message{};
  const ibnem_status status = ibnem_create(&config, &endpoint_, message.data());
  for (const auto& [name, value] : variables) unsetenv((prefix + name).c_str());
  if (status != IBNEM_OK) throw std::runtime_error(message.data());
  card = ibnem_card(endpoint_);
}

void Node::finalize() {
  ibnem_destroy(endpoint_);
  endpoint_ = nullptr;
}

End& Node::to(const Node& other) {
  for (End& end : ends) {
    if (end.caller.rank == other.rank_ && end.caller.by_connect == 0 && !end.ended) return end;
  }
  return open(other.card, other.rank_);
}

End& Node::open(const std::string& peer_card, int rank) {
  End& end = ends.emplace_back(End{*this, nullptr, {0, rank}});
  Message message{};
  end.stream = ibnem_open(endpoint_, peer_card.c_str(), rank, &end, message.data());
  if (end.stream != nullptr) ibnem_watch(end.stream, IBNEM_FOR_NEWS);
  if (end.stream == nullptr) throw std::runtime_error(message.data());
  return end;
}

End& Node::connect(const Node& other, int tag) {
  End& end = ends.emplace_back(End{*this, nullptr, {0, other.rank_, 1, tag}});
  Message message{};
  end.stream = ibnem_connect(endpoint_, other.card.c_str(), tag, &end, message.data());
  if (end.stream != nullptr) ibnem_watch(end.stream, IBNEM_FOR_NEWS);
  if (end.stream == nullptr) throw std::runtime_error(message.data());
  return end;
}

std::string Node::received_from(const Node& other) const {
  std::string all;
  for (const End& end : ends) {
    if (end.caller.rank == other.rank_) all += end.received;
  }
  return all;
}

std::uint64_t Node::counter(const char* name) const {
  std::uint64_t value = 0;
  if (ibnem_counter(endpoint_, name, &value) == 0) throw std::invalid_argument(name);
  return value;
}

void Node::poll() const {
  ibnem_poll(endpoint_, IBNEM_TESTING);
}

void Node::wait() const {
  if (const std::int64_t sleep = ibnem_poll(endpoint_, IBNEM_WAITING)) {
    ibnem_sleep(endpoint_, sleep);
  }
}

bool run_until(const std::vector<const Node*>& nodes, const std::function<bool()>& condition,
               std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (unsigned round = 0; !condition(); ++round) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    for (const Node* node : nodes) node->poll();
    if (round % 64 == 63) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

bool exchange(Node& a, Node& b, std::size_t bytes) {
  End& at_a = a.to(b);
  End& at_b = b.to(a);
  at_a.send(pattern(bytes, at_a.ops.size()));
  at_b.send(pattern(bytes, ~at_b.ops.size()));
  return run_until({&a, &b},
                   [&] {
                     return at_a.received.size() >= at_b.sent.size() &&
                            at_b.received.size() >= at_a.sent.size();
                   }) &&
         at_a.received == at_b.sent && at_b.received == at_a.sent;
}

bool get_checked(Node& reader, Node& owner, std::size_t bytes) {
  const Source source(owner.to(reader), pattern(bytes, reader.to(owner).ops.size()));
  Op& op = reader.to(owner).get(source.remote);
  const bool good = run_until({&reader, &owner}, [&] { return op.result != IBNEM_PENDING; }) &&
                    op.result == IBNEM_OK && op.data == source.data;
  if (good) std::string().swap(op.data);
  return good;
}

Source::Source(const End& owner, std::string bytes)
    : data(std::move(bytes)),
      handle(
          ibnem_register(owner.node.endpoint(), owner.stream, data.data(), data.size(), &remote)) {}

}  // namespace fabric
