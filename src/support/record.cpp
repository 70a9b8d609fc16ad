#include "support/record.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "support/build.h"
#include "support/text.h"

namespace ibnem {
namespace {

using Json = nlohmann::json;

std::string dump(const Json& object, int indent) {
  return object.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json or_null(std::optional<int> number) {
  return number ? Json(*number) : Json();
}

Json object_of(const Counters& counters) {
  Json object;
  for (const Counter& counter : counter_table()) object[counter.name] = counters.*counter.member;
  return object;
}

Json figures_of(const PortRecord& port) {
  return {{"gigabits", port.gigabits},
          {"bytes_sent", port.bytes.sent},
          {"bytes_read", port.bytes.read},
          {"faults", port.faults},
          {"flaps", port.flaps}};
}

}  // namespace

// Scripts count on every value being a number, so text goes into the members' names.
std::string encode_counter_file(const Record& record) {
  const Member& member = record.member;
  Json object = object_of(record.counters);
  object["format"] = Record::kFormat;
  object["rank"] = member.rank;
  object["size"] = member.size;
  object["started_ms"] = record.started_ms;
  object["time_ms"] = record.time_ms;
  object["finalized"] = record.finalized ? 1 : 0;
  for (const std::string& label :
       {concat("job/", member.job), concat("group/", format_hex(member.group)),
        concat("host/", member.host), concat("release/", version())}) {
    object[label] = 1;
  }
  for (const auto& [link, count] : record.links) object[concat("faults/", link)] = count;
  for (const PortRecord& port : record.ports) {
    const std::string prefix = concat("port/", port.name, "/");
    const Json figures = figures_of(port);
    for (const auto& [name, figure] : figures.items()) object[prefix + name] = figure;
    object[prefix + "active"] = port.active ? 1 : 0;
    object[concat(prefix, "guid/", format_guid(port.guid))] = 1;
  }
  return dump(object, 1);
}

std::string encode_live_report(const Record& record, const Activity& activity) {
  Json pending = Json::array();
  for (const Pending& one : activity.pending) {
    pending.push_back({{"kind", one.kind},
                       {"peer", or_null(one.peer)},
                       {"rank_in_communicator", or_null(one.rank)},
                       {"tag", or_null(one.tag)},
                       {"context", one.context},
                       {"bytes", one.bytes},
                       {"seconds", one.seconds}});
  }
  Json streams = Json::array();
  for (const StreamRecord& stream : activity.streams) {
    streams.push_back({{"peer", stream.rank},
                       {"host", stream.host},
                       {"state", stream.state},
                       {"transport", stream.on_datagrams ? "UD" : "RC"},
                       {"path", stream.path},
                       {"credits", stream.credits},
                       {"unacknowledged", stream.unacknowledged},
                       {"undelivered", stream.undelivered},
                       {"sends_queued", stream.has_queued_sends},
                       {"awaited", stream.awaited}});
  }
  Json ports = Json::array();
  for (const PortRecord& port : record.ports) {
    Json& entry = ports.emplace_back(figures_of(port));
    entry["name"] = port.name;
    entry["guid"] = format_guid(port.guid);
    entry["active"] = port.active;
  }
  return dump({{"rank", record.member.rank},
               {"size", record.member.size},
               {"job", record.member.job},
               {"host", record.member.host},
               {"user", record.member.user},
               {"pid", getpid()},
               {"release", version()},
               {"started_ms", record.started_ms},
               {"time_ms", record.time_ms},
               {"state", activity.in_mpi ? "in MPI" : "computing"},
               {"pending", pending},
               {"pending_count", activity.pending_count},
               {"streams", streams},
               {"stream_count", activity.stream_count},
               {"free_send_buffers", activity.free_send_buffers},
               {"ports", ports},
               {"counters", object_of(record.counters)}},
              -1);
}

}  // namespace ibnem
