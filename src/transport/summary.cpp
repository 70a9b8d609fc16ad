// What VERBOSE prints.
#include "support/text.h"
#include "transport/endpoint.h"

namespace ibnem::transport {
namespace {

std::string describe_migration(const Settings& settings, const connection::Site& site) {
  if (!settings.apm) return "off, as APM asks";
  const connection::PathMap paths{site.identity().ports, site.identity().ports};
  if (!site.ports().front().address.migrates) return "off, because this port cannot migrate";
  return paths.alternates({}, IBV_MTU_256).empty()
             ? "only to peers with a second path, since there is one port here and its LMC is 0"
             : "on";
}

}  // namespace

void Endpoint::summarize(const std::vector<std::string>& passed_over,
                         const std::string& cache) const {
  std::string text = "uses the ib netmod:";
  const auto line = [&text](const auto&... parts) { text += concat("\n  ", parts...); };
  for (const verbs::Port& port : site_.ports()) line("port ", port.name, ": ", describe(port));
  for (const std::string& other : passed_over) line("passed over ", other);
  line("path migration: ", describe_migration(settings_, site_));
  line("registration cache: ", cache);
  const MemoryPlan& plan = engine_.plan();
  const flow::FillLevel& level = engine_.adapters().front()->receives.level;
  line("buffers: ", plan.send.vbuf_size, " B each, ", format_bytes(plan.cap), " at most; ",
       plan.window, " credits a peer; rendezvous above ", format_bytes(settings_.eager_threshold));
  line("SRQ: ", level.level(), " receives, limit ", level.limit(), ", capacity ", level.capacity());
  line("waiting: spins, then yields", settings_.idle_sleep ? ", then sleeps" : "");
  log_.say(text);
}

}  // namespace ibnem::transport
