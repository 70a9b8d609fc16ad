// Many processes and threads on one fabric, and their deaths.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "sim/scenario.h"

namespace verbs_test {
namespace {

constexpr int kCrowd = 128;

// A T that the children of fork share.
template <typename T>
std::shared_ptr<T> make_shared_between_processes() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {new (memory) T{}, [](T* object) { munmap(object, sizeof(T)); }};
}

// A process that is killed, if it still runs, when this goes.
class Child {
 public:
  template <typename Body>
  explicit Child(Body body) : pid_(fork()) {
    if (pid_ < 0) throw std::runtime_error("cannot fork");
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "child: %s\n", error.what());
      _exit(1);
    }
  }
  ~Child() {
    if (pid_ > 0) kill(pid_, SIGKILL);
    succeeded();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  bool succeeded() {
    int status = -1;
    if (pid_ > 0) waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

 private:
  pid_t pid_;
};

void meet(std::atomic<int>& arrived, int expected) {
  ++arrived;
  while (arrived < expected) std::this_thread::sleep_for(1ms);
}

struct Directory {
  std::array<std::array<Address, kCrowd>, kCrowd> addresses;
  std::atomic<int> published;
  std::atomic<int> connected;
  std::atomic<int> finished;
};

// Sends its rank to every process, and must hear from each living one on the right pair. The ranks
// from `survivors` up are killed once they have connected, and a send to one of them must fail.
bool talk_to_all(int rank, int survivors, Directory& directory) {
  Node node(rank, {.depth = 1, .srq_depth = kCrowd, .cq_depth = 2 * kCrowd});
  std::array<Handle<ibv_qp>, kCrowd> pairs;
  for (int peer = 0; peer < kCrowd; ++peer) {
    node.renew_qp();
    directory.addresses[rank][peer] = node.address();
    pairs[peer] = std::move(node.qp);
    node.receive(1, peer + 1, peer + 1);
  }
  const auto for_each_peer = [&](auto action) {
    for (int peer = 0; peer < kCrowd; ++peer) {
      node.qp.swap(pairs[peer]);
      action(peer);
      node.qp.swap(pairs[peer]);
    }
  };
  meet(directory.published, kCrowd);
  for_each_peer([&](int peer) { node.connect(directory.addresses[peer][rank], kImpatient); });
  // The parent comes last, when it has done the killing.
  meet(directory.connected, kCrowd + 1);
  node.memory[0] = rank;
  for_each_peer([&](int) { node.post(node.send(1)); });
  int heard = 0;
  int unanswered = 0;
  for (int i = 0; i < kCrowd + survivors; ++i) {
    // Sleeping here leaves the cores to those that have yet to send.
    std::optional<ibv_wc> wc;
    while (!(wc = node.poll(0ms))) std::this_thread::sleep_for(5ms);
    if (wc->status == IBV_WC_RETRY_EXC_ERR) ++unanswered;
    if (wc->wr_id != 0 && pairs.at(node.memory[wc->wr_id])->qp_num == wc->qp_num) ++heard;
  }
  meet(directory.finished, survivors);
  return heard == survivors && unanswered == kCrowd - survivors;
}

void run_crowd(int survivors) {
  const auto directory = make_shared_between_processes<Directory>();
  std::array<std::unique_ptr<Child>, kCrowd> children;
  for (int rank = 0; rank < kCrowd; ++rank) {
    children[rank] =
        std::make_unique<Child>([&] { return talk_to_all(rank, survivors, *directory); });
  }
  while (directory->connected < kCrowd) std::this_thread::sleep_for(1ms);
  for (int rank = survivors; rank < kCrowd; ++rank) children[rank].reset();
  ++directory->connected;
  for (int rank = 0; rank < survivors; ++rank) EXPECT_TRUE(children[rank]->succeeded());
}

TEST(Processes, ConnectAllToAll) {
  if (rerun_under("", {{"send", kCrowd * kCrowd}})) return;
  run_crowd(kCrowd);
}

TEST(Processes, KillingSomeOfACrowdBlocksNoOther) {
  constexpr int kSurvivors = kCrowd - 8;
  if (rerun_under("", {{"send", kSurvivors * kCrowd}})) return;
  run_crowd(kSurvivors);
}

struct Rendezvous {
  Address parent;
  Address child;
  decltype(ibv_send_wr::wr.rdma) target;
  std::atomic<int> ready;
};

// Writes to the parent for ever, with the parent's queue pair locked for most of that time.
bool flood(Rendezvous& place) {
  Node node(1, {.bytes = 1 << 20});
  node.connect(place.parent);
  node.receive(8);
  place.child = node.address();
  meet(place.ready, 2);
  Request write = node.rdma(IBV_WR_RDMA_WRITE, node.memory.size(), node);
  write.wr.wr.rdma = place.target;
  node.fill(1);
  while (node.run(write) == IBV_WC_SUCCESS) {
  }
  return false;
}

TEST(Processes, AKilledOneLooksLikeADeadPathAndLeavesNoLockOrResource) {
  if (rerun_under("--set max_qp=1")) return;
  Node node(0, {.bytes = 1 << 20});
  for (int round = 0; round < 20; ++round) {
    const auto place = make_shared_between_processes<Rendezvous>();
    node.renew_qp();
    node.memory[0] = 0;
    place->parent = node.address();
    place->target = node.rdma(IBV_WR_RDMA_WRITE, 0, node).wr.wr.rdma;
    {
      const Child child([&] { return flood(*place); });
      while (place->ready == 0) std::this_thread::sleep_for(1ms);
      node.connect(place->child, kImpatient);
      ++place->ready;
      while (*static_cast<volatile std::uint8_t*>(node.memory.data()) == 0) usleep(100);
    }
    EXPECT_EQ(node.run(node.send(8)), IBV_WC_RETRY_EXC_ERR);
  }
}

TEST(Processes, RetriesGoOnWhileTheSenderIsOutsideVerbs) {
  if (rerun_under("")) return;
  const auto place = make_shared_between_processes<Rendezvous>();
  const Node node(0);
  place->parent = node.address();
  const Child child([&] {
    const Node sender(1);
    sender.connect(place->parent);
    place->child = sender.address();
    sender.post(sender.send(8));
    ++place->ready;
    return pause() == 0;
  });
  while (place->ready == 0) std::this_thread::sleep_for(1ms);
  node.connect(place->child);
  ASSERT_EQ(ibv_req_notify_cq(node.cq.get(), 0), 0);
  node.receive(8);
  ASSERT_TRUE(readable(node.channel->fd, kPatience));
  EXPECT_EQ(node.wait().byte_len, 8U);
}

TEST(Threads, ShareQueuesWithoutLosingOrRepeatingAMessage) {
  if (rerun_under("--fault delay:rate=1%")) return;
  constexpr int kThreads = 4;
  constexpr int kEach = 5000;
  const Pair pair({.depth = 64, .srq_depth = 64, .cq_depth = 64});
  const Node& a = pair.a;
  const Node& b = pair.b;
  for (std::size_t slot = 0; slot < 64; ++slot) b.receive(8, slot, slot * 8);
  std::vector<std::atomic<int>> arrivals(kThreads * kEach);
  std::atomic<int> total{0};
  const auto drain = [&] {
    (void)a.poll(0ms);
    const auto wc = b.poll(0ms);
    if (!wc) return std::this_thread::yield();
    ++arrivals.at(wc->imm_data);
    ++total;
    b.receive(8, wc->wr_id, wc->wr_id * 8);
  };
  const auto work = [&](int first) {
    Request request = a.send(8);
    request.wr.opcode = IBV_WR_SEND_WITH_IMM;
    for (int id = first; id < first + kEach; ++id) {
      request.wr.imm_data = id;
      while (a.try_post(request) != 0) drain();
    }
    while (total < kThreads * kEach) drain();
  };
  std::array<std::thread, kThreads> threads;
  for (int i = 0; i < kThreads; ++i) threads[i] = std::thread(work, i * kEach);
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(std::count(arrivals.begin(), arrivals.end(), 1), kThreads * kEach);
}

}  // namespace
}  // namespace verbs_test
