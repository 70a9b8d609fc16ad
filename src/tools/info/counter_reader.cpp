#include "tools/info/counter_reader.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "support/text.h"

namespace ibnem::info {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kLargestFile = 16 << 20;

// The name is "rank<RANK>-<HOST>-<PID>", and a host's own name may hold hyphens.
std::string host_in(const std::string& stem) {
  const auto first = stem.find('-');
  const auto last = stem.rfind('-');
  return first != last ? stem.substr(first + 1, last - first - 1) : "";
}

// Takes the whole numbers at the top of a JSON object, and passes over all else.
class MemberReader : public nlohmann::json::json_sax_t {
 public:
  explicit MemberReader(StoredRecord& record) : record_(record) {}

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ == 1) take(value);
    return true;
  }
  bool key(std::string& name) override {
    name_.swap(name);
    return true;
  }
  bool start_object(std::size_t) override { return ++depth_ > 0; }
  bool end_object() override { return depth_-- > 0; }
  bool start_array(std::size_t) override { return (depth_ += 2) > 0; }
  bool end_array() override { return (depth_ -= 2) >= 0; }
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(std::int64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

  bool has_rank = false;

 private:
  static std::uint64_t Counters::*counter_named(std::string_view name) {
    static const auto by_name = [] {
      std::unordered_map<std::string_view, std::uint64_t Counters::*> all;
      for (const Counter& counter : counter_table()) all[counter.name] = counter.member;
      return all;
    }();
    const auto found = by_name.find(name);
    return found != by_name.end() ? found->second : nullptr;
  }

  // Removes and returns what precedes the first slash.
  static std::string_view take_part(std::string_view& text) {
    const std::string_view part = text.substr(0, text.find('/'));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    return part;
  }

  PortRecord& port_named(std::string_view name) {
    for (PortRecord& port : record_.ports) {
      if (port.name == name) return port;
    }
    return record_.ports.emplace_back(PortRecord{std::string(name)});
  }

  void take_for_port(std::string_view rest, std::uint64_t value) {
    PortRecord& port = port_named(take_part(rest));
    const std::string_view figure = take_part(rest);
    if (figure == "guid") port.guid = std::strtoull(std::string(rest).c_str(), nullptr, 16);
    if (figure == "gigabits") port.gigabits = value;
    if (figure == "active") port.active = value != 0;
    if (figure == "bytes_sent") port.bytes.sent = value;
    if (figure == "bytes_read") port.bytes.read = value;
    if (figure == "flaps") port.flaps = value;
  }

  void take(std::uint64_t value) {
    if (const auto member = counter_named(name_)) {
      record_.counters.*member = value;
      return;
    }
    std::string_view rest = name_;
    const std::string_view first = take_part(rest);
    if (first == "port") return take_for_port(rest, value);
    Member& member = record_.member;
    if (name_ == "rank" && value < INT_MAX) {
      member.rank = static_cast<int>(value);
      has_rank = true;
    }
    if (name_ == "size" && value < INT_MAX) member.size = static_cast<int>(value);
    if (name_ == "started_ms") record_.started_ms = value;
    if (name_ == "time_ms") record_.time_ms = value;
    if (name_ == "finalized") record_.finalized = value != 0;
    if (first == "job") member.job = rest;
    if (first == "group") member.group = std::hash<std::string_view>()(rest);
    if (first == "host") member.host = rest;
    if (first == "release") record_.release = rest;
    if (first == "faults" && split(rest, '/').size() == 3) {
      record_.links[std::string(rest)] = value;
      port_named(take_part(rest)).faults += value;
    }
  }

  StoredRecord& record_;
  std::string name_;
  int depth_ = 0;
};

Result<StoredRecord> read_counter_file(const fs::path& path) {
  std::error_code failure;
  const std::uintmax_t size = fs::file_size(path, failure);
  if (failure) return Error{"it is not a file"};
  if (size > kLargestFile) return Error{concat("it is larger than ", format_bytes(kLargestFile))};
  std::string text(size + 4096, '\0');  // its rank may just have replaced it
  std::ifstream file(path);
  if (!file) return Error{describe_errno(errno)};
  text.resize(file.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());

  StoredRecord record;
  record.finalized = true;
  record.member.host = host_in(path.stem());
  record.member.group = fs::hash_value(path.parent_path());
  MemberReader reader(record);
  if (!nlohmann::json::sax_parse(text, &reader)) return Error{"it is not JSON, or is cut short"};
  if (!reader.has_rank) return Error{"it is not a counter file"};
  return record;
}

}  // namespace

void read_counter_files(const std::vector<std::string>& roots,
                        const std::function<void(const StoredRecord&)>& take,
                        const std::function<void(const std::string&)>& skip) {
  const auto read = [&](const fs::path& path) {
    auto record = read_counter_file(path);
    record ? take(*record) : skip(concat(path.string(), ": ", record.error().message));
  };
  std::set<std::pair<dev_t, ino_t>> visited;
  const auto is_new = [&visited](const fs::path& path) {
    struct stat file {};
    return stat(path.c_str(), &file) != 0 || visited.emplace(file.st_dev, file.st_ino).second;
  };
  const std::function<void(const fs::path&)> walk = [&](const fs::path& folder) {
    if (!is_new(folder)) return;
    std::error_code failure;
    std::error_code ignored;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
      if (entry->is_directory(ignored)) {
        walk(entry->path());
      } else if (entry->path().extension() == ".json") {
        read(entry->path());
      }
    }
    if (failure) skip(concat(folder.string(), ": ", failure.message()));
  };
  std::vector<fs::path> files;
  for (const fs::path root : roots) {
    std::error_code ignored;
    fs::is_regular_file(root, ignored) ? files.push_back(root) : walk(root);
  }
  for (const fs::path& file : files) {
    struct stat folder {};
    const bool walked = stat(fs::absolute(file).parent_path().c_str(), &folder) == 0 &&
                        visited.contains({folder.st_dev, folder.st_ino});
    if (!walked && is_new(file)) read(file);
  }
}

}  // namespace ibnem::info
