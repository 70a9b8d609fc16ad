// Taking objects from the arena and giving them back. All of these need Fabric::control.
#pragma once

#include "sim/fabric/fabric.h"

namespace ibnem::sim {

// Counts one more against the adapter's limit. False if the limit is reached.
bool charge(Context& context, Resource resource);
void refund(Context& context, Resource resource);

// Each returns null when the arena or a table is full.
Context* create_context(Process& process, Adapter& adapter);
EventQueue* create_event_queue(Context& context);
CompletionQueue* create_completion_queue(Context& context, std::uint32_t capacity);
ReceiveQueue* create_receive_queue(Context& context, std::uint32_t pd, std::uint32_t capacity,
                                   std::uint32_t max_sge);
QueuePair* create_queue_pair(Context& context);

void release(EventQueue& queue);
void release(CompletionQueue& queue);
void release(ReceiveQueue& queue);
void release(QueuePair& qp);
void release(Region& region);
// Also releases what the context still owns, as the kernel does.
void release(Context& context);
void release_dead_processes();

}  // namespace ibnem::sim
