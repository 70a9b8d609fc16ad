// Makes the arena and runs the command on it.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {
namespace {

[[noreturn]] void throw_errno(const std::string& what, const std::string& remedy = "") {
  throw std::runtime_error(what + ": " + std::strerror(errno) + remedy);
}

// A file with no name: it goes when its last user does, and only its owner can reach it. The
// descriptor stays open for as long as the launcher runs, and the command inherits it.
std::string create_arena() {
  constexpr int kClearOfShellRedirections = 100;
  int fd = memfd_create("ibnem-sim", 0);
  if (fd < 0) throw_errno("cannot create the fabric's memory");
  if (const int higher = fcntl(fd, F_DUPFD, kClearOfShellRedirections); higher >= 0) {
    close(std::exchange(fd, higher));
  }
  struct stat file {};
  if (fchmod(fd, S_IRUSR | S_IWUSR) != 0 || ftruncate(fd, kArenaBytes) != 0 ||
      fstat(fd, &file) != 0 || !map_arena(fd)) {
    throw_errno("cannot map the fabric's memory",
                ". \"ulimit -v\" and \"ulimit -f\" must allow 16 GiB, little of which is used");
  }
  fabric->layout_bytes = sizeof(Fabric);
  return std::to_string(getpid()) + ":" + std::to_string(fd) + ":" + std::to_string(file.st_ino);
}

std::string find_library() {
  namespace fs = std::filesystem;
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  std::vector<fs::path> places{folder / "src/sim/.libs", folder / "../lib/ibnem"};
#ifdef IBNEM_PKGLIBDIR
  places.emplace_back(IBNEM_PKGLIBDIR);
#endif
  for (const fs::path& place : places) {
    const fs::path library = place / "libibnem-sim.so";
    if (!fs::exists(library)) continue;
    std::string path = fs::canonical(library);
    if (path.find_first_of(" :") == std::string::npos) return path;
    throw std::runtime_error("LD_PRELOAD cannot name " + path +
                             ". Install under a path with no space or colon");
  }
  throw std::runtime_error("libibnem-sim.so is not in " + (folder / "../lib/ibnem").string() +
                           ". Run \"make install\" again");
}

void extend_variable(const char* name, const std::string& addition) {
  const char* old = std::getenv(name);
  const std::string value = old != nullptr && *old != '\0' ? old + (":" + addition) : addition;
  setenv(name, value.c_str(), 1);
}

void set_environment(const std::string& address, const Options& options) {
  const int ranks_per_host = options.ranks_per_host;
  setenv(kHostPrefixVariable, options.host_prefix.c_str(), 1);
  setenv(kFabricVariable, address.c_str(), 1);
  unsetenv(kRanksPerHostVariable);
  if (ranks_per_host != 0) setenv(kRanksPerHostVariable, std::to_string(ranks_per_host).c_str(), 1);
  setenv("MPIR_CVAR_NOLOCAL", "1", 0);
  extend_variable("LD_PRELOAD", find_library());
  // AddressSanitizer wants to be loaded first, lest another malloc win. The adapter has none.
  extend_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

// A limit that holds on every host is also shown to programs that ask the kernel for it.
void show_memlock_limit() {
  const std::uint64_t bytes = fabric->adapters[0].memlock;
  for (const Adapter& adapter : fabric->all_adapters()) {
    if (adapter.memlock != bytes || bytes >= Adapter::kFollowRlimit) return;
  }
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_MEMLOCK, &limit);
  // Or root would find that the limit does not bind it, while the adapter says that it does.
  prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK);
}

pid_t start(const std::vector<std::string>& command, const sigset_t& signal_mask) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot start " + command[0]);
  if (child > 0) return child;
  sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  warn("cannot run %s: %s.", arguments[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

int wait_and_pass_signals(pid_t child, const sigset_t& signals) {
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals, &signal) < 0) continue;
    int status = 0;
    if (signal.si_signo == SIGCHLD) {
      for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return status;
      }
    } else if (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP) {
      // What is typed at the terminal has reached the command already.
      kill(child, signal.si_signo);
    }
  }
}

}  // namespace

int launch(const Options& options) {
  const std::string address = create_arena();
  fabric->seed = options.seed;
  fabric->counting = !options.report.empty();
  build_hosts(options);
  plan_faults(options);
  const std::string cannot_report = "cannot write the report " + options.report;
  if (fabric->counting && !std::ofstream(options.report)) throw_errno(cannot_report);
  set_environment(address, options);
  show_memlock_limit();

  sigset_t signals;
  sigset_t original_mask;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&signals, number);
  }
  sigprocmask(SIG_BLOCK, &signals, &original_mask);
  std::signal(SIGCHLD, SIG_DFL);
  // Orphans stay descendants, which Yama requires of processes that reach into one another.
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const TimerThread clock(run_timed_faults);
  if (clock.process() == nullptr) throw std::runtime_error("cannot start the fabric");
  fabric->launcher = clock.process();
  start_faults(now());
  const int status = wait_and_pass_signals(start(options.command, original_mask), signals);
  if (fabric->counting && !(std::ofstream(options.report) << make_report() << std::flush)) {
    throw_errno(cannot_report);
  }
  return status;
}

}  // namespace ibnem::sim
