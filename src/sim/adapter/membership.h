// This process's place in the fabric, and the work that it owes at a later time.
#pragma once

#include "sim/adapter/objects.h"

namespace ibnem::sim {

// Maps the fabric on first use. False, after a message, if it cannot be had.
bool attach_fabric();
// The simulated host that the environment names now, or -1 after a message.
int current_host();

// The process is a member, with a timer thread, for as long as it has a device open.
Process* join_fabric();
void leave_fabric();

// Has resume() called for `qp` at `when`, or sooner if the pair fails. Needs its send lock.
void put_on_agenda(Qp& qp, Time when);
void remove_from_agenda(Qp& qp);
// Lets a polling thread do what is due, since on a busy machine the timer thread may be late.
void help_with_agenda(Process& process);
void run_agenda(Process& process);
// For the child of a fork, whose parent keeps the work.
void forget_agenda();

// Keeps the adapter's copies from ThreadSanitizer, which cannot see a real adapter's either.
void hide_from_thread_sanitizer();

}  // namespace ibnem::sim
