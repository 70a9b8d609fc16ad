#include "memory/mappings.h"

#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <fstream>
#include <span>

#include "support/system.h"

namespace ibnem::memory {
namespace {

constexpr const char* kMapFile = "/proc/self/maps";
constexpr std::size_t kCostOfQueries = 16;

// The kernel's PROCMAP_QUERY, which a cluster's headers may be too old to have.
struct MapQuery {
  static constexpr std::uint64_t kAccessible = 0x7;
  static constexpr std::uint64_t kShared = 0x8;

  std::uint64_t size, query_flags, address;
  std::uint64_t start, end, flags, page_size, offset, inode;
  std::uint32_t major, minor, name_size, build_id_size;
  std::uint64_t name, build_id;
};
constexpr unsigned long kMapQuery = _IOWR('f', 17, MapQuery);

// Anonymous huge pages belong to a file that nobody can open, and so nobody can truncate.
Mapping::Kind kind_of(bool shared, std::uint64_t inode, std::string_view name) {
  if (shared) return Mapping::Kind::kShared;
  return inode == 0 || name == "/anon_hugepage (deleted)" ? Mapping::Kind::kAnonymous
                                                          : Mapping::Kind::kPrivateFile;
}

// Sets errno if it finds nothing.
std::optional<Mapping> query_mapping(const UniqueFd& map, std::uintptr_t address) {
  std::array<char, PATH_MAX> name{};
  MapQuery query{.size = sizeof query,
                 .address = address,
                 .name_size = name.size(),
                 .name = reinterpret_cast<std::uintptr_t>(name.data())};
  if (ioctl(map.get(), kMapQuery, &query) != 0) return {};
  return Mapping{{query.start, query.end},
                 kind_of((query.flags & MapQuery::kShared) != 0, query.inode, name.data()),
                 (query.flags & MapQuery::kAccessible) != 0};
}

// The addresses must rise from call to call.
std::optional<Mapping> read_mapping(std::istream& map, std::uintptr_t address, std::size_t& lines) {
  for (std::string line; std::getline(map, line);) {
    ++lines;
    Range range{};
    std::array<char, 5> rights{};
    std::uint64_t inode = 0;
    int name = 0;
    if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %" SCNu64 " %n",
                    &range.start, &range.end, rights.data(), &inode, &name) != 4 ||
        range.start > address) {
      break;
    }
    if (range.end <= address) continue;
    return Mapping{range, kind_of(rights[3] != 'p', inode, std::string_view(line).substr(name)),
                   !std::string_view(rights.data()).starts_with("---")};
  }
  return {};
}

Mappings gather_mappings(Range range, auto mapping_at) {
  Mappings found;
  for (std::uintptr_t address = range.start; address < range.end;) {
    const std::optional<Mapping> mapping = mapping_at(address);
    if (!mapping) return {};
    found.under.push_back(*mapping);
    address = mapping->range.end;
  }
  found.next = mapping_at(found.under.back().range.end);
  return found;
}

}  // namespace

Mappings find_mappings(Range range) {
  const UniqueFd map(open(kMapFile, O_RDONLY | O_CLOEXEC));
  std::size_t cost = kCostOfQueries;
  Mappings found =
      gather_mappings(range, [&](std::uintptr_t at) { return query_mapping(map, at); });
  if (found.under.empty() && errno != ENOENT) {
    std::ifstream text(kMapFile);
    found = gather_mappings(range, [&](std::uintptr_t at) { return read_mapping(text, at, cost); });
  }
  found.cost = cost;
  return found;
}

std::optional<FileImage> file_image_at(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    std::optional<FileImage> found;
  } search{address, {}};
  const auto look_in = [](dl_phdr_info* object, std::size_t, void* data) {
    Search& state = *static_cast<Search*>(data);
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      const Range pages{start & -page_size(),
                        (start + segment.p_filesz + page_size() - 1) & -page_size()};
      if (segment.p_type != PT_LOAD || !pages.contains({state.address, state.address + 1}))
        continue;
      state.found = {pages,
                     reinterpret_cast<std::uintptr_t>(object->dlpi_phdr) == getauxval(AT_PHDR)};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(look_in, &search);
  return search.found;
}

}  // namespace ibnem::memory
