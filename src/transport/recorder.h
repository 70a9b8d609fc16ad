#pragma once

#include <functional>
#include <memory>

#include "support/counter_file.h"
#include "support/log.h"
#include "support/record.h"
#include "support/settings.h"
#include "support/thread.h"
#include "support/write_requests.h"

namespace ibnem::transport {

// Keeps the counter file. It writes on a thread of its own and under no lock, so that a file system
// that hangs stops nothing else.
class Recorder {
 public:
  Recorder(const Settings& settings, const Member& member, const Log& log,
           std::function<Record()> look);
  ~Recorder() { stop(); }

  // For the writes before the last. Returns how to ask for one out of turn.
  Result<WriteRequests*> start(Duration interval);
  void finalize();

 private:
  void run(Duration interval);
  void write(bool finalized);
  void stop();

  const Member& member_;
  const Log& log_;
  std::function<Record()> look_;
  CounterFile file_;
  bool warned_ = false;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<WriteRequests> requests_;
  Thread thread_;
};

}  // namespace ibnem::transport
