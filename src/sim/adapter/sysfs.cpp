#include "sim/adapter/sysfs.h"

#include <charconv>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "sim/adapter/membership.h"

namespace ibnem::sim {
namespace {

// These two take something from the front of `text`, if it is there.
bool take(std::string_view& text, std::string_view word) {
  // Not starts_with(), which needs the C++ runtime when it is not inlined.
  if (text.size() < word.size() || std::memcmp(text.data(), word.data(), word.size()) != 0) {
    return false;
  }
  text.remove_prefix(word.size());
  return true;
}

bool take(std::string_view& text, int& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

// Numbers a host's network interfaces.
int ordinal_of(const Port& port) {
  return port.adapter->index * kMaxPorts + port.number - 1;
}

void write_rate(const Port& port, FileText& text) {
  const int megabits = port.megabits();
  std::snprintf(text.data(), text.size(), "%d%s Gb/sec (%dX %s)\n", megabits / 1000,
                megabits % 1000 != 0 ? ".5" : "", port.lanes(), kLaneSpeeds[port.speed].name);
}

bool write_interface(const Port& port, int index, FileText& text) {
  const Gid* gid = port.roce() ? port.gid(index) : nullptr;
  if (gid == nullptr) return false;
  std::snprintf(text.data(), text.size(), gid->vlan != 0 ? "sim%s%d.%d\n" : "sim%s%d\n",
                port.bond_members > 1 ? "bond" : "eth", ordinal_of(port), gid->vlan);
  return true;
}

bool read_port_file(Adapter& adapter, std::string_view path, FileText& text) {
  int number = 0;
  if (!take(path, "infiniband/") || !take(path, adapter.name.data()) || !take(path, "/ports/") ||
      !take(path, number) || adapter.port(number) == nullptr) {
    return false;
  }
  const Port& port = *adapter.port(number);
  if (path == "/rate") {
    write_rate(port, text);
    return true;
  }
  if (path == "/counters/symbol_error" && port.noisy) {
    std::snprintf(text.data(), text.size(), "%llu\n",
                  static_cast<unsigned long long>(now() / (100 * kMillisecond)));
    return true;
  }
  int index = 0;
  return take(path, "/gid_attrs/ndevs/") && take(path, index) && path.empty() &&
         write_interface(port, index, text);
}

bool read_bond_file(const Port& port, std::string_view path, FileText& text) {
  int ordinal = 0;
  if (port.bond_members < 2 || !take(path, "net/simbond") || !take(path, ordinal) ||
      ordinal != ordinal_of(port)) {
    return false;
  }
  if (path == "/bonding/ad_num_ports") {
    std::snprintf(text.data(), text.size(), "%d\n", port.bond_members);
    return true;
  }
  if (path != "/bonding/slaves") return false;
  int length = 0;
  for (int member = 1; member <= port.bond_members; ++member) {
    length += std::snprintf(text.data() + length, text.size() - length, "simeth%dp%d%c", ordinal,
                            member, member < port.bond_members ? ' ' : '\n');
  }
  return true;
}

}  // namespace

bool read_simulated_file(const char* path, FileText& text) {
  // A program that has not listed the devices yet has no path of theirs.
  std::string_view rest = path;
  if (fabric == nullptr || !take(rest, "/sys/class/")) return false;
  const int host = current_host();
  if (host < 0) return false;
  for (Adapter& adapter : fabric->adapters_of(host)) {
    if (!adapter.listed()) continue;
    if (read_port_file(adapter, rest, text)) return true;
    for (const Port& port : adapter.fitted_ports()) {
      if (read_bond_file(port, rest, text)) return true;
    }
  }
  return false;
}

}  // namespace ibnem::sim
