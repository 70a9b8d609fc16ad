// The queue pairs of this process that wait for a timer.
#include <algorithm>

#include "sim/adapter/membership.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

// A pair joins `arrivals` without a lock, because its poster holds the send lock and whoever runs
// the agenda takes the two locks the other way round.
std::atomic<Qp*> arrivals{nullptr};
Lock agenda_lock;
Qp* agenda = nullptr;

void admit_arrivals() {
  for (Qp* qp = arrivals.exchange(nullptr); qp != nullptr;) {
    Qp* next = qp->next_on_agenda;
    qp->next_on_agenda = agenda;
    agenda = qp;
    qp = next;
  }
}

void run_locked(Process& process) {
  process.next_due = kNever;
  admit_arrivals();
  const Time time = now();
  Time earliest = land_late_writes();
  for (Qp** link = &agenda; *link != nullptr;) {
    Qp& qp = **link;
    if (qp.due <= time || qp.shared->state == IBV_QPS_ERR) {
      const Guard guard(qp.send_lock);
      qp.due = kNever;
      resume(qp);
      if (qp.waiting.empty() && qp.due == kNever) {
        *link = qp.next_on_agenda;
        qp.on_agenda = false;
        continue;
      }
    }
    earliest = std::min(earliest, qp.due.load());
    link = &qp.next_on_agenda;
  }
  process.schedule(earliest);
}

}  // namespace

void put_on_agenda(Qp& qp, Time when) {
  qp.due = std::min(qp.due.load(), when);
  if (!qp.on_agenda) {
    qp.on_agenda = true;
    qp.next_on_agenda = arrivals.load();
    while (!arrivals.compare_exchange_weak(qp.next_on_agenda, &qp)) {
    }
  }
  // A failure since the caller looked may have woken the timer thread before the pair was listed.
  qp.shared->process->schedule(qp.shared->state == IBV_QPS_ERR ? 1 : when);
}

void remove_from_agenda(Qp& qp) {
  const Guard guard(agenda_lock);
  admit_arrivals();
  Qp** link = &agenda;
  while (*link != nullptr && *link != &qp) link = &(*link)->next_on_agenda;
  if (*link != nullptr) *link = qp.next_on_agenda;
}

void run_agenda(Process& process) {
  const Guard guard(agenda_lock);
  run_locked(process);
}

void help_with_agenda(Process& process) {
  if (process.next_due.load(std::memory_order_relaxed) > now() || !agenda_lock.try_lock()) return;
  run_locked(process);
  agenda_lock.unlock();
}

void forget_agenda() {
  arrivals = nullptr;
  agenda = nullptr;
  forget_late_writes();
  std::construct_at(&agenda_lock);
}

}  // namespace ibnem::sim
