// Reading and acknowledging events.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "sim/adapter/objects.h"

namespace ibnem::sim {
namespace {

enum class Subject { kPortOrDevice, kCq, kSrq, kQp };

Subject subject_of(ibv_event_type type) {
  switch (type) {
    case IBV_EVENT_CQ_ERR:
      return Subject::kCq;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return Subject::kSrq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return Subject::kQp;
    default:
      return Subject::kPortOrDevice;
  }
}

void count_async_event(const Event& event) {
  const Subject subject = subject_of(event.type);
  if (subject == Subject::kCq) ++reinterpret_cast<Cq*>(event.element)->async_events_read;
  if (subject == Subject::kSrq) ++reinterpret_cast<Srq*>(event.element)->events_read;
  if (subject == Subject::kQp) ++reinterpret_cast<Qp*>(event.element)->events_read;
}

template <typename Object>
void acknowledge(Object& object, std::uint32_t& acknowledged, unsigned int count) {
  pthread_mutex_lock(&object.mutex);
  acknowledged += count;
  pthread_cond_broadcast(&object.cond);
  pthread_mutex_unlock(&object.mutex);
}

}  // namespace

EventPipe::~EventPipe() {
  if (fd_ >= 0) close(fd_);
  if (doorbell_ >= 0) close(doorbell_);
}

bool EventPipe::open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return false;
  fd_ = ends[0];
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", fd_);
  doorbell_ = ::open(path.data(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  close(ends[1]);
  return doorbell_ >= 0;
}

void EventPipe::attach(EventQueue& queue) {
  struct stat file {};
  fstat(doorbell_, &file);
  queue.doorbell = doorbell_;
  queue.doorbell_inode = file.st_ino;
  queue_ = &queue;
}

bool EventPipe::wait(Event& event, void (*claim)(const Event&)) {
  for (;;) {
    char byte = 0;
    if (read(fd_, &byte, 1) != 1) return false;
    const Guard guard(queue_->lock);
    if (!queue_->pop(event)) continue;
    claim(event);
    return true;
  }
}

void EventPipe::hang_up() const {
  const char byte = 0;
  // A full pipe is ready too.
  syscall(SYS_write, doorbell_, &byte, 1);
}

void await_acknowledgements(pthread_mutex_t& mutex, pthread_cond_t& condition,
                            const std::uint32_t& acknowledged, std::uint32_t read) {
  pthread_mutex_lock(&mutex);
  while (acknowledged != read) pthread_cond_wait(&condition, &mutex);
  pthread_mutex_unlock(&mutex);
}

IBNEM_SIM_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* result) {
  Event event{};
  OpenDevice& device = device_of(context);
  if (device.hung_up) {
    device.events.hang_up();
    return fail_minus_one(EIO);
  }
  if (!device.events.wait(event, count_async_event)) return -1;
  // The kernel closes a removed device's event queue behind this event, so poll() never waits
  // again.
  if (event.type == IBV_EVENT_DEVICE_FATAL && device.shared->removed) {
    device.hung_up = true;
    device.events.hang_up();
  }
  result->event_type = event.type;
  if (subject_of(event.type) == Subject::kPortOrDevice) {
    result->element = {};
    result->element.port_num = static_cast<int>(event.element);
  } else {
    result->element.qp = reinterpret_cast<ibv_qp*>(event.element);
  }
  return 0;
}

IBNEM_SIM_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  const auto& element = event->element;
  const Subject subject = subject_of(event->event_type);
  if (subject == Subject::kCq) acknowledge(*element.cq, element.cq->async_events_completed, 1);
  if (subject == Subject::kSrq) acknowledge(*element.srq, element.srq->events_completed, 1);
  if (subject == Subject::kQp) acknowledge(*element.qp, element.qp->events_completed, 1);
}

IBNEM_SIM_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  Owned<Channel> channel = make<Channel>();
  if (has_failed(context) || channel == nullptr || !channel->events.open()) return nullptr;
  const Guard guard(fabric->control);
  EventQueue* queue = create_event_queue(*device_of(context).shared);
  if (queue == nullptr) return fail_null(ENOMEM);
  channel->events.attach(*queue);
  channel->context = context;
  channel->fd = channel->events.fd();
  return channel.release();
}

IBNEM_SIM_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* verbs_channel) {
  auto* channel = static_cast<Channel*>(verbs_channel);
  {
    const Guard guard(fabric->control);
    if (channel->refcnt != 0) return fail_with(EBUSY);
    release(channel->events.queue());
  }
  Delete()(channel);
  return 0;
}

IBNEM_SIM_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Event event{};
  const auto count = [](const Event& read) {
    ++reinterpret_cast<Cq*>(read.element)->comp_events_read;
  };
  if (!static_cast<Channel*>(channel)->events.wait(event, count)) return -1;
  *cq = reinterpret_cast<Cq*>(event.element);
  *cq_context = (*cq)->cq_context;
  return 0;
}

IBNEM_SIM_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned int count) {
  acknowledge(*cq, cq->comp_events_completed, count);
}

}  // namespace ibnem::sim
