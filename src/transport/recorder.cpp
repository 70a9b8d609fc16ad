#include "transport/recorder.h"

#include <filesystem>

#include "flow/write_pace.h"

namespace ibnem::transport {
namespace {

// The program may change its folder between two writes.
std::string stats_folder(const Settings& settings, const Member& member) {
  const std::string folder = expand_folder(settings.stats_dir, member, std::time(nullptr));
  std::error_code failure;
  const std::string absolute = std::filesystem::absolute(folder, failure);
  return failure ? folder : absolute;
}

}  // namespace

Recorder::Recorder(const Settings& settings, const Member& member, const Log& log,
                   std::function<Record()> look)
    : member_(member),
      log_(log),
      look_(std::move(look)),
      file_(stats_folder(settings, member), member) {}

Result<WriteRequests*> Recorder::start(Duration interval) {
  auto wakeup = EventFd::create();
  if (!wakeup) return wakeup.error();
  requests_ = std::make_unique<WriteRequests>(std::move(*wakeup));
  auto thread = Thread::start("ibnem-stats", [this, interval] { run(interval); });
  if (!thread) return thread.error();
  thread_ = std::move(*thread);
  return requests_.get();
}

void Recorder::run(Duration interval) {
  flow::WritePace pace(interval, member_.rank, member_.size);
  for (TimePoint due = Clock::now() + pace.next(); !stopping_;) {
    const Duration left = due - Clock::now();
    if (left > 0s && !requests_->pending()) {
      requests_->wakeup.wait(left);
      continue;
    }
    requests_->serve([this] { write(false); });
    if (left <= 0s) due = Clock::now() + pace.next();
  }
}

void Recorder::write(bool finalized) try {
  Record record = look_();
  record.finalized = finalized;
  const Status status = file_.replace(encode_counter_file(record));
  if (!status && !std::exchange(warned_, true)) log_.say(status.error().message);
} catch (const std::bad_alloc&) {
  std::fputs("ibnem: no memory is left to write the counters\n", stderr);
}

void Recorder::stop() {
  stopping_ = true;
  if (requests_) requests_->wakeup.signal();
  thread_.join();
}

void Recorder::finalize() {
  stop();
  write(true);
}

}  // namespace ibnem::transport
