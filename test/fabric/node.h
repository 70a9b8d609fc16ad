// Several endpoints in one process, each on a simulated host of its own, driven through the
// C interface as the netmod drives it.
#pragma once

#include <ibnem/ibnem.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace fabric {

using Variables = std::map<std::string, std::string>;

// `size` bytes that differ from those of any other seed, at every offset.
std::string pattern(std::size_t size, unsigned seed);

struct Op : ibnem_op {
  std::string data;  // what is sent, or where a get goes
  iovec body{};
  ibnem_status result = IBNEM_PENDING;
};

class Node;

// One end of a stream.
struct End {
  // The ops live as long as the End.
  Op& send(std::string data, bool packed = false);
  Op& get(const ibnem_remote_buffer& remote);
  // A put of the data to that address, or a get of as many bytes from it.
  Op& transfer(ibnem_direction direction, const ibnem_remote_buffer& keys, std::uint64_t address,
               std::string data);
  // `bytes` and two words of header: with a short header, as an eager message, or as an ordinary
  // send.
  void send_eager(std::size_t bytes);

  Node& node;
  ibnem_stream* stream = nullptr;
  ibnem_caller caller{};
  std::string sent;
  std::string received;
  std::vector<std::uint32_t> tokens_read;
  std::deque<Op> ops;
  bool ended = false;
  std::string cause;
  ibnem_order order = IBNEM_TRAFFIC;  // of its sends
};

class Node {
 public:
  // Throws if the endpoint cannot be made. The variables are named without their prefix.
  // By default it takes its host for crowded, and so yields when it is idle.
  explicit Node(int rank, const Variables& variables = {}, int ranks_on_node = 1 << 20);
  ~Node() { finalize(); }
  void finalize();

  // The stream to another node: the one that it opened, or else a new one.
  End& to(const Node& other);
  End& open(const std::string& card, int rank);
  End& connect(const Node& other, int tag);
  // What has been delivered from it, which opens nothing.
  [[nodiscard]] std::string received_from(const Node& other) const;

  [[nodiscard]] ibnem_endpoint* endpoint() const { return endpoint_; }
  [[nodiscard]] std::uint64_t counter(const char* name) const;
  void poll() const;
  // Polls, and sleeps if libibnem says so.
  void wait() const;

  // The one node that has a progress thread, and what stands for MPICH's lock there.
  static inline Node* advanced = nullptr;
  static inline std::mutex inside;

  std::deque<End> ends;
  ibnem_binding binding = IBNEM_BOUND;
  std::string card;

 private:
  int rank_;
  ibnem_endpoint* endpoint_ = nullptr;
};

// Polls these nodes until the condition holds. The limit is there to end a hang, not to time.
[[nodiscard]] bool run_until(const std::vector<const Node*>& nodes,
                             const std::function<bool()>& condition,
                             std::chrono::milliseconds limit = std::chrono::seconds(60));
// Sends both ways, and waits until each has all that the other has ever sent it.
[[nodiscard]] bool exchange(Node& a, Node& b, std::size_t bytes = 100);
// Has `reader` get a new buffer from `owner`, and checks it.
[[nodiscard]] bool get_checked(Node& reader, Node& owner, std::size_t bytes);

// A buffer that is registered for as long as this lives.
struct Source {
  Source(const End& owner, std::string bytes);
  ~Source() { ibnem_deregister(handle); }

  std::string data;
  ibnem_remote_buffer remote{};
  ibnem_registration* handle;
};

}  // namespace fabric
