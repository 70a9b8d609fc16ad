#include "sim/adapter/membership.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string_view>

namespace ibnem::sim {
namespace {

// Lock::lock cannot be used before the process has a token.
pthread_mutex_t membership_mutex = PTHREAD_MUTEX_INITIALIZER;
TimerThread* timer_thread = nullptr;
int open_devices = 0;

struct MembershipGuard {
  MembershipGuard() { pthread_mutex_lock(&membership_mutex); }
  ~MembershipGuard() { pthread_mutex_unlock(&membership_mutex); }
  MembershipGuard(const MembershipGuard&) = delete;
  MembershipGuard& operator=(const MembershipGuard&) = delete;
};

bool is_arena(int fd, unsigned long inode) {
  struct stat file {};
  return fstat(fd, &file) == 0 && file.st_ino == inode && file.st_size == kArenaBytes &&
         file.st_uid == geteuid();
}

// The inherited descriptor works after the launcher's death, and the launcher's own after an MPI
// launcher has closed the inherited one.
bool map_fabric(int launcher, int inherited, unsigned long inode) {
  if (is_arena(inherited, inode)) return map_arena(inherited);
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/%d/fd/%d", launcher, inherited);
  const int fd = open(path.data(), O_RDWR | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return false;
  errno = EACCES;
  const bool mapped = is_arena(fd, inode) && map_arena(fd);
  close(fd);
  return mapped;
}

long number_in(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtol(text, nullptr, 10) : otherwise;
}

long ranks_per_host() {
  return std::max(number_in(kRanksPerHostVariable, 1), 1L);
}

void set_number(const char* variable, long value) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "%ld", value);
  setenv(variable, text.data(), 1);
}

// Hydra tells each rank that all share one node. A library that divides an adapter among a node's
// ranks must hear of the simulated host instead, and before main() starts any thread.
[[gnu::constructor]] void describe_host_to_rank() {
  const long rank = number_in("PMI_RANK", -1);
  const long size = number_in("PMI_SIZE", 0);
  if (rank < 0 || rank >= size || std::getenv("IBNEM_SIM_HOST") != nullptr) return;
  const long local_rank = rank % ranks_per_host();
  set_number("MPI_LOCALRANKID", local_rank);
  // Unless asked, leave the count: it also tells a rank whether it must share a core.
  if (std::getenv(kRanksPerHostVariable) == nullptr) return;
  set_number("MPI_LOCALNRANKS", std::min(ranks_per_host(), size - (rank - local_rank)));
}

void start_afresh_in_child() {
  timer_thread = nullptr;
  open_devices = 0;
  forget_agenda();
  pthread_mutex_unlock(&membership_mutex);
}

}  // namespace

bool attach_fabric() {
  const MembershipGuard guard;
  if (fabric != nullptr) return true;
  const char* address = std::getenv(kFabricVariable);
  int launcher = 0;
  int fd = 0;
  unsigned long inode = 0;
  if (address == nullptr || std::sscanf(address, "%d:%d:%lu", &launcher, &fd, &inode) != 3) {
    warn("%s names no fabric. Start the program with \"ibnem-sim -- COMMAND\".", kFabricVariable);
    return false;
  }
  if (!map_fabric(launcher, fd, inode)) {
    warn(
        "cannot open the fabric of process %d: %s. It must still run, as this user, and "
        "\"ulimit -v\" must allow %zu GiB.",
        launcher, std::strerror(errno), kArenaBytes >> 30);
    return false;
  }
  if (fabric->layout_bytes != sizeof(Fabric)) {
    warn("the launcher and the preloaded library are from different builds. Install both again.");
    fabric = nullptr;
    return false;
  }
  // Under Yama, lets the launcher's other descendants reach this process's memory.
  prctl(PR_SET_PTRACER, launcher);
  hide_from_thread_sanitizer();
  pthread_atfork([] { pthread_mutex_lock(&membership_mutex); },
                 [] { pthread_mutex_unlock(&membership_mutex); }, start_afresh_in_child);
  return true;
}

int current_host() {
  for (const std::string_view name :
       {"IBNEM_SIM_HOST", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    const char* text = std::getenv(name.data());
    if (text == nullptr || *text == '\0') continue;
    char* end = nullptr;
    const long number = std::strtol(text, &end, 10);
    const long host = name == "IBNEM_SIM_HOST" || number < 0 ? number : number / ranks_per_host();
    if (*end == '\0' && host >= 0 && host < fabric->hosts) return static_cast<int>(host);
    warn("%s=%s is not a host of this fabric. Set IBNEM_SIM_HOST to a number from 0 to %d.",
         name.data(), text, fabric->hosts - 1);
    return -1;
  }
  return 0;
}

Process* join_fabric() {
  const MembershipGuard guard;
  if (timer_thread == nullptr) {
    Owned<TimerThread> thread = make<TimerThread>(run_agenda);
    if (thread == nullptr || thread->process() == nullptr) return nullptr;
    // A child of fork does not inherit this.
    prctl(PR_SET_PTRACER, fabric->launcher->pid);
    timer_thread = thread.release();
    const Guard control(fabric->control);
    release_dead_processes();
  }
  ++open_devices;
  return timer_thread->process();
}

void leave_fabric() {
  const MembershipGuard guard;
  if (open_devices == 0 || --open_devices > 0) return;
  Delete()(timer_thread);
  timer_thread = nullptr;
}

}  // namespace ibnem::sim

// Launchers keep the machine's own name, by which they find each other.
IBNEM_SIM_EXPORT int gethostname(char* name, std::size_t size) noexcept {
  using namespace ibnem::sim;
  const char* prefix = std::getenv(kHostPrefixVariable);
  const long rank = number_in("PMI_RANK", -1);
  const long host = number_in("IBNEM_SIM_HOST", rank < 0 ? -1 : rank / ranks_per_host());
  utsname machine{};
  if (uname(&machine) != 0) return -1;
  const int length = prefix != nullptr && *prefix != '\0' && host >= 0
                         ? std::snprintf(name, size, "%s%ld", prefix, host)
                         : std::snprintf(name, size, "%s", machine.nodename);
  return static_cast<std::size_t>(length) < size ? 0 : fail_minus_one(ENAMETOOLONG);
}
