// The attributes that --set can change.
#pragma once

#include <functional>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {

// The link layer and subnet must be settled before the tables and routers that depend on them.
enum class Stage { kAdapter, kPort, kTables };

void set_speed(Port& port, std::size_t speed);

class Settings {
 public:
  // Changes a port, or the adapter that it belongs to. False if it does not apply there.
  using Change = std::function<bool(Port&)>;

  // Each text is [HOST[.HCA[.PORT]]:]KEY=VALUE. Both of these throw UsageError.
  // One of the preset's may fit no port, since other options can take adapters away.
  Settings(const std::vector<std::string>& preset, const std::vector<std::string>& texts);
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
  std::size_t from_preset_ = 0;
  int most_hcas_ = 0;
};

}  // namespace ibnem::sim
