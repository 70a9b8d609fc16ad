#include "transport/summary.h"

#include "support/build.h"
#include "support/configuration.h"
#include "support/text.h"
#include "transport/endpoint.h"

namespace ibnem::transport {

Result<Settings> settle_settings(int rank) {
  Configuration configuration = Configuration::load();
  verbs::reject_absent_aliases(configuration);
  const std::vector<std::string> errors = configuration.errors();
  if (rank == 0) {
    const Log log(rank, host_name());
    for (const std::string& warning : configuration.warnings()) log.say(warning);
    for (std::size_t i = 0; i + 1 < errors.size(); ++i) log.say(errors[i]);
  }
  if (!errors.empty()) return Error{errors.back()};
  return configuration.settings();
}

std::string describe_migration(const Settings& settings, const std::vector<verbs::Port>& ports) {
  if (!settings.apm) return "off, as APM asks";
  if (!ports.front().address.migrates) return "off, because this port cannot migrate";
  std::vector<verbs::PortAddress> addresses;
  addresses.reserve(ports.size());
  for (const verbs::Port& port : ports) addresses.push_back(port.address);
  return connection::PathMap{addresses, addresses}.alternates({}, IBV_MTU_256).empty()
             ? "only to peers with a second path, since there is one port here and its LMC is 0"
             : "on";
}

void Endpoint::summarize(const std::vector<std::string>& passed_over,
                         const std::string& cache) const {
  std::string text = "uses the ib netmod:";
  const auto line = [&text](const auto&... parts) { text += concat("\n  ", parts...); };
  line("ibnem ", version());
  for (const verbs::Port& port : cm_.ports()) line("port ", port.name, ": ", describe(port));
  for (const std::string& other : passed_over) line("passed over ", other);
  line("path migration: ", describe_migration(settings_, cm_.ports()));
  line("registration cache: ", cache);
  const MemoryPlan& plan = engine_.plan();
  const flow::FillLevel& level = engine_.adapters().front()->receives.level;
  line("buffers: ", plan.send.vbuf_size, " B each, ", format_bytes(plan.cap), " at most; ",
       plan.window, " credits a peer; rendezvous above ", format_bytes(settings_.eager_threshold));
  line("SRQ: ", level.level(), " receives, limit ", level.limit(), ", capacity ", level.capacity());
  line("waiting: spins, then yields", settings_.idle_sleep ? ", then sleeps" : "");
  auto origin = settings_.origins.begin();
  for (const Setting& setting : setting_table()) {
    if (!origin->empty()) line(setting.name, " = ", setting.text_of(settings_), " (", *origin, ")");
    ++origin;
  }
  log_.say(text);
}

}  // namespace ibnem::transport
