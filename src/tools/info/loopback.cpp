// A real endpoint sends to itself, as the netmod would drive it.
#include <thread>

#include "support/text.h"
#include "tools/info/check.h"
#include "transport/endpoint.h"

namespace ibnem::info {
namespace {

// More than the largest MTU and than one vbuf, so that a transfer takes several packets.
constexpr std::size_t kBytes = 40000;
constexpr Duration kPatience = 5s;

struct Transfer : ibnem_op {
  ibnem_status result = IBNEM_PENDING;
};

class Loopback {
 public:
  Loopback() {
    for (std::size_t at = 0; at < kBytes; ++at) source_[at] = static_cast<char>(1 + at % 251);
  }
  Loopback(const Loopback&) = delete;
  ~Loopback();

  Status start(const Settings& settings, verbs::Selection selection);
  Status send();
  Status get();
  [[nodiscard]] transport::Endpoint& endpoint() const { return *endpoint_; }

 private:
  Status await(const std::function<bool()>& done);

  std::string source_ = std::string(kBytes, 0);
  std::string received_;
  std::string fetched_;
  Transfer send_{};
  Transfer get_{};
  transport::Endpoint* endpoint_ = nullptr;
  ibnem_stream* stream_ = nullptr;
  std::vector<ibnem_stream*> open_streams_;  // empty once either end has ended
  std::string cause_;
  std::unique_ptr<ibnem_registration, decltype(&ibnem_deregister)> registration_{nullptr,
                                                                                 ibnem_deregister};
};

Loopback::~Loopback() {
  // A close would wait for a transfer that has failed.
  for (ibnem_stream* stream : open_streams_) ibnem_close(stream, IBNEM_ABANDON);
  ibnem_destroy(endpoint_);
}

Status Loopback::start(const Settings& settings, verbs::Selection selection) {
  const ibnem_upcalls upcalls{
      [](void* self, ibnem_stream* stream, const ibnem_caller*, void** context) {
        static_cast<Loopback*>(self)->open_streams_.push_back(stream);
        *context = self;
        return IBNEM_BOUND;
      },
      [](void* self, char* data, std::size_t bytes) {
        static_cast<Loopback*>(self)->received_.append(data, bytes);
      },
      [](ibnem_op* op, ibnem_status status) { static_cast<Transfer*>(op)->result = status; },
      nullptr,
      [](void*, std::uint32_t) {},
      [](void* self, const char* cause) {
        static_cast<Loopback*>(self)->open_streams_.clear();
        static_cast<Loopback*>(self)->cause_ = cause != nullptr ? cause : "the stream was closed";
      }};
  auto created = transport::Endpoint::create(
      {.group = "ibnem-info", .ranks_on_node = 1, .upcalls = upcalls, .user = this}, settings,
      std::move(selection));
  if (!created) return created.error();
  endpoint_ = created->release();
  return {};
}

// A job would ride out a fault, but a healthy node has none.
Status Loopback::await(const std::function<bool()>& done) {
  for (const TimePoint deadline = Clock::now() + kPatience; !done();) {
    ibnem_poll(endpoint_, IBNEM_TESTING);
    if (!cause_.empty()) return Error{cause_};
    if (endpoint_->inspector().counters().reconnects != 0) return Error{"its queue pair broke"};
    if (Clock::now() > deadline) return Error{concat("nothing arrived in ", kPatience / 1s, " s")};
    std::this_thread::sleep_for(100us);
  }
  return {};
}

Status Loopback::send() {
  std::array<char, IBNEM_MESSAGE_SIZE> message{};
  stream_ = ibnem_connect(endpoint_, ibnem_card(endpoint_), 0, this, message.data());
  if (stream_ == nullptr) return Error{message.data()};
  open_streams_.push_back(stream_);
  send_.header = source_.data();
  send_.header_bytes = kBytes;
  send_.result = ibnem_send(stream_, &send_);
  if (auto status = await([this] { return received_.size() >= kBytes; }); !status) return status;
  return received_ == source_ ? Status{} : Error{"the data of a send arrived changed"};
}

Status Loopback::get() {
  ibnem_remote_buffer remote{};
  registration_.reset(ibnem_register(endpoint_, stream_, source_.data(), kBytes, &remote));
  fetched_.assign(kBytes, 0);
  get_.result = ibnem_get(endpoint_, stream_, &get_, &remote, fetched_.data(), kBytes);
  if (auto status = await([this] { return get_.result != IBNEM_PENDING; }); !status) return status;
  if (get_.result != IBNEM_OK) return Error{"a buffer could not be registered, or read by RDMA"};
  return fetched_ == source_ ? Status{} : Error{"the data of an RDMA read arrived changed"};
}

Settings quiet(Settings settings) {
  settings.verbose = false;
  settings.stats_dir.clear();
  settings.apm_test_interval = settings.reconnect_test_interval = 0;
  return settings;
}

}  // namespace

Status try_start(const Settings& settings, const verbs::Selection& selection) {
  return Loopback().start(quiet(settings), selection);
}

Result<LoopbackReport> try_loopback(const Settings& settings, const verbs::Port& port) {
  Settings alone = quiet(settings);
  alone.devices = port.name;
  auto selection = verbs::select_ports(alone, 0);
  if (!selection) return selection.error();
  Loopback loopback;
  if (auto status = loopback.start(alone, std::move(*selection)); !status) return status.error();
  if (auto status = loopback.send(); !status) return status.error();
  // The second finds both buffers in the cache, if that works.
  for (int round = 0; round < 2; ++round) {
    if (auto status = loopback.get(); !status) return status.error();
  }
  return LoopbackReport{loopback.endpoint().inspector().counters().regcache_hits != 0};
}

}  // namespace ibnem::info
