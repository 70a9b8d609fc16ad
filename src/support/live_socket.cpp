#include "support/live_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <fstream>
#include <optional>
#include <set>

#include "support/text.h"

namespace ibnem {
namespace {

constexpr std::string_view kLivePrefix = "@ibnem-live/";
constexpr int kMostCallers = 16;
constexpr std::size_t kLargestReport = 1 << 20;

// One that binds or connects to that name, whose "@" stands for a null byte.
UniqueFd socket_at(std::string_view name, int (*join)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(address.sun_path, sizeof address.sun_path);
  address.sun_path[0] = '\0';
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd && join(fd.get(), reinterpret_cast<const sockaddr*>(&address),
                 offsetof(sockaddr_un, sun_path) + length) == 0) {
    return fd;
  }
  return UniqueFd();
}

std::optional<ucred> other_end(const UniqueFd& fd) {
  ucred who{};
  socklen_t size = sizeof who;
  if (getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &who, &size) != 0) return {};
  return who;
}

// The kernel lists a name once more for each call that waits.
std::set<std::string> listed_names(std::string_view prefix) {
  std::set<std::string> names;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    const std::size_t at = line.find(prefix);
    if (at != std::string::npos) names.insert(line.substr(at));
  }
  return names;
}

}  // namespace

Result<LiveSocket> LiveSocket::open() {
  UniqueFd fd = socket_at(concat(kLivePrefix, geteuid(), "/", random_cookie()), bind);
  // A stopped rank takes no calls, and is listed as stopped only while its backlog has room.
  if (!fd || listen(fd.get(), SOMAXCONN) != 0) return Error{describe_errno(errno)};
  return LiveSocket(std::move(fd));
}

bool LiveSocket::answer(const std::function<std::string()>& report) const {
  std::string text;
  for (int callers = 0; callers < kMostCallers; ++callers) {
    const UniqueFd caller(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller) return errno == EAGAIN;
    const auto who = other_end(caller);
    if (!who || (who->uid != geteuid() && who->uid != 0)) continue;
    if (text.empty()) text = report();
    send(caller.get(), text.data(), text.size(), MSG_NOSIGNAL);  // or the caller finds no answer
  }
  return false;
}

std::vector<LiveAnswer> ask_live_ranks(Duration patience) {
  const uid_t user = geteuid();
  std::vector<LiveAnswer> answers;
  std::vector<UniqueFd> calls;
  for (const auto& name : listed_names(concat(kLivePrefix, user == 0 ? "" : concat(user, "/")))) {
    UniqueFd call = socket_at(name, connect);
    const auto who = call ? other_end(call) : std::nullopt;
    if (!who || (user != 0 && who->uid != user)) continue;
    answers.push_back({who->pid, {}});
    calls.push_back(std::move(call));
  }
  const TimePoint deadline = Clock::now() + patience;
  std::string buffer(kLargestReport, '\0');
  for (std::size_t at = 0; at < calls.size(); ++at) {
    pollfd source{calls[at].get(), POLLIN, 0};
    const auto left = std::max<Duration::rep>((deadline - Clock::now()) / 1ms, 0);
    if (poll(&source, 1, static_cast<int>(left)) <= 0) continue;
    const ssize_t bytes = recv(source.fd, buffer.data(), buffer.size(), 0);
    if (bytes > 0) answers[at].report = buffer.substr(0, bytes);
  }
  return answers;
}

}  // namespace ibnem
