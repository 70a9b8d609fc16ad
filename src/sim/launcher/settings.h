// The attributes that --set can change.
#pragma once

#include <functional>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {

// The link layer and subnet must be settled before the tables that depend on them.
enum class Stage { kAdapter, kPort, kTables };

enum GidKind { kEmpty, kV1Link, kV2Link, kV1Ipv4, kV2Ipv4, kV1Ipv6, kV2Ipv6 };
void set_gids(Port& port, const std::vector<std::size_t>& kinds);

class Settings {
 public:
  // Changes a port, or the adapter that it belongs to. False if it does not apply there.
  using Change = std::function<bool(Port&)>;

  // Each text is [HOST[.HCA[.PORT]]:]KEY=VALUE. Both of these throw UsageError.
  explicit Settings(const std::vector<std::string>& texts);
  void apply(Stage stage) const;

  [[nodiscard]] int most_hcas() const { return most_hcas_; }

 private:
  struct Setting {
    std::string text;
    Scope scope;
    Stage stage;
    Change change;
  };

  void add(const std::string& text);

  std::vector<Setting> settings_;
  int most_hcas_ = 0;
};

}  // namespace ibnem::sim
