// What a job says at its start.
#pragma once

#include <ibnem/ibnem.h>

#include <optional>

#include "flow/fill_level.h"
#include "flow/pair_places.h"
#include "hca/memory_plan.h"
#include "support/member.h"
#include "verbs/port.h"

namespace ibnem::transport {

// Reads the environment and the site file. Only rank 0 reports what it has to ignore.
Result<Settings> settle_settings(const Member& member);

Member member_of(const ibnem_config& config);

// "on", or "off, because ...".
std::string describe_migration(const Settings& settings, const std::vector<verbs::Port>& ports);

struct Setup {
  const Settings& settings;
  const std::vector<verbs::Port>& ports;
  const std::vector<std::string>& passed_over;
  const std::string& cache;
  const hca::MemoryPlan& plan;
  flow::FillLevel srq;  // of the first adapter
  const flow::PairPlaces& places;
};

// A warning if the user's SRQ_SIZE does not fit.
std::optional<std::string> describe_lowered_srq(const Settings& settings, flow::FillLevel srq);

// What VERBOSE prints.
std::string summarize(const Setup& setup);

}  // namespace ibnem::transport
