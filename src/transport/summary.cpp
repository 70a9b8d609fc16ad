#include "transport/summary.h"

#include "connection/paths.h"
#include "support/build.h"
#include "support/configuration.h"
#include "support/log.h"
#include "support/system.h"
#include "support/text.h"
#include "verbs/environment.h"
#include "verbs/selection.h"

namespace ibnem::transport {

Member member_of(const ibnem_config& config) {
  return Member::of_this_process(config.rank, config.size, ibnem_group_hash(config.group));
}

Result<Settings> settle_settings(const Member& member) {
  Configuration configuration = Configuration::load();
  const std::vector<std::string> remarks = verbs::prepare_environment();
  verbs::reject_absent_aliases(configuration);
  const std::vector<std::string> errors = configuration.errors();
  if (member.rank == 0) {
    const Log log(member, configuration.settings().syslog);
    if (!configuration.unused().empty()) {
      log.say(
          concat("ignores MVAPICH's ", printable(join(configuration.unused(), ", ")),
                 ". Unset what the job does not need; the manual's migrating.md has the rest."));
    }
    for (const std::string& remark : remarks) log.say(remark);
    for (const std::string& warning : configuration.warnings()) log.say(warning);
    for (std::size_t i = 0; i + 1 < errors.size(); ++i) log.say(errors[i]);
  }
  if (!errors.empty()) return Error{errors.back()};
  return configuration.settings();
}

std::string describe_migration(const Settings& settings, const std::vector<verbs::Port>& ports) {
  if (!settings.apm) return "off, as APM asks";
  if (!ports.front().address.migrates) return "off, because this port cannot migrate";
  std::vector<wire::PortAddress> addresses;
  addresses.reserve(ports.size());
  for (const verbs::Port& port : ports) addresses.push_back(port.address);
  return connection::PathMap{addresses, addresses}.alternates({}, IBV_MTU_256).empty()
             ? "there is no second path here, since no adapter has two active ports and the LMC is "
               "0. Unless a peer has one, faults are survived by reconnecting"
             : "on";
}

std::string summarize(const Setup& setup) {
  const auto& [settings, ports, passed_over, cache, plan, level, places] = setup;
  std::string text = "uses the ib netmod:";
  const auto line = [&text](const auto&... parts) { text += concat("\n  ", parts...); };
  line("ibnem ", version());
  for (const verbs::Port& port : ports) line("port ", port.name, ": ", describe(port));
  for (const std::string& other : passed_over) line("passed over ", other);
  line("path migration: ", describe_migration(settings, ports));
  line("registration cache: ", cache);
  line("buffers: ", plan.send.vbuf_size, " B each, ", format_bytes(plan.cap), " at most; ",
       plan.window, " credits a peer; rendezvous above ", format_bytes(settings.eager_threshold));
  line("SRQ: ", level.level(), " receives, limit ", level.limit(), ", capacity ", level.capacity());
  line("RC queue pairs: to ", places.capacity(), " peers at most, ",
       places.small_job() ? "from the first message" : "when they have earned them");
  line("waiting: spins, then yields", settings.idle_sleep ? ", then sleeps" : "");
  line("progress outside MPI: ", settings.progress ? "on demand" : "off");
  auto origin = settings.origins.begin();
  for (const Setting& setting : setting_table()) {
    if (!origin->empty()) line(setting.name, " = ", setting.text_of(settings), " (", *origin, ")");
    ++origin;
  }
  return text;
}

std::optional<std::string> describe_lowered_srq(const Settings& settings, flow::FillLevel srq) {
  const auto table = setting_table();
  const auto setting = std::find_if(table.begin(), table.end(), [](const Setting& one) {
    return std::string_view(one.name) == "SRQ_SIZE";
  });
  if (settings.srq_size <= srq.capacity() || settings.origins[setting - table.begin()].empty()) {
    return {};
  }
  return concat("lowers SRQ_SIZE from ", settings.srq_size, " to ", srq.capacity(),
                ", which is all that PINNED_MAX and the adapter have room for.");
}

}  // namespace ibnem::transport
