// Listing, opening and querying devices.
#include <endian.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "sim/adapter/membership.h"

#undef ibv_query_port

namespace ibnem::sim {
namespace {

// Made on first use and never freed, since a context outlives the list that it was opened from.
std::array<std::atomic<Device*>, std::size_t{kMaxHosts} * kMaxHcas> devices;

Device* device_for(Adapter& adapter) {
  std::atomic<Device*>& slot = devices[&adapter - fabric->adapters.data()];
  Device* known = slot;
  if (known != nullptr) return known;
  Owned<Device> device = make<Device>();
  if (device == nullptr) return nullptr;
  device->adapter = &adapter;
  device->node_type = IBV_NODE_CA;
  device->transport_type = IBV_TRANSPORT_IB;
  const char* name = adapter.name.data();
  std::snprintf(device->name, sizeof device->name, "%s", name);
  std::snprintf(device->dev_name, sizeof device->dev_name, "ibnem-sim%d", adapter.index);
  std::snprintf(device->dev_path, sizeof device->dev_path,
                "/sys/class/infiniband_verbs/ibnem-sim%d", adapter.index);
  std::snprintf(device->ibdev_path, sizeof device->ibdev_path, "/sys/class/infiniband/%s", name);
  return slot.compare_exchange_strong(known, device.get()) ? device.release() : known;
}

void shuffle(std::span<ibv_device*> list, int host) {
  std::uint64_t random = scramble(fabric->seed) + host;
  for (std::size_t left = list.size(); left > 1; --left) {
    random = scramble(random);
    std::swap(list[left - 1], list[random % left]);
  }
}

// libibverbs reads these once, when it first lists the devices.
bool forgives_destroys() {
  enum Answer { kUnknown, kNo, kYes };
  static std::atomic<Answer> answer;
  const auto is_set = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && std::strcmp(value, "0") != 0;
  };
  if (answer == kUnknown) {
    answer =
        is_set("RDMAV_ALLOW_DISASSOC_DESTROY") || is_set("MLX4_DEVICE_FATAL_CLEANUP") ? kYes : kNo;
  }
  return answer == kYes;
}

Adapter& adapter_of(ibv_device* device) {
  return *static_cast<Device*>(device)->adapter;
}

// Null, with errno set, if there is no such port or the adapter has failed.
Port* port_of(ibv_context* context, std::uint32_t number) {
  if (has_failed(context)) return nullptr;
  Port* port = device_of(context).adapter->port(number);
  return port != nullptr ? port : fail_null(EINVAL);
}

void fill_operations(OpenDevice& opened) {
  opened.sz = sizeof(verbs_context);
  opened.query_port = query_port;
  opened.create_qp_ex = create_qp_ex;
  ibv_context& context = opened.context;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.cmd_fd = -1;
  context.num_comp_vectors = opened.adapter->comp_vectors;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.post_srq_recv = post_srq_recv;
}

bool open_context(OpenDevice& opened, Process& process) {
  const Guard guard(fabric->control);
  errno = opened.adapter->failed ? EIO : ENOMEM;
  if (!opened.adapter->failed) opened.shared = create_context(process, *opened.adapter);
  if (opened.shared != nullptr) opened.events.attach(*opened.shared->events);
  return opened.shared != nullptr;
}

ibv_gid_entry entry_for(const Port& port, int index) {
  const Gid& gid = *port.gid(index);
  // A RoCE GID belongs to a network interface. The loopback one is sure to exist.
  return {gid.value, static_cast<std::uint32_t>(index), port.number, gid.type,
          port.roce() ? 1U : 0U};
}

}  // namespace

Charge::Charge(ibv_context* context, Resource resource) : resource_(resource) {
  if (has_failed(context)) return;
  Context& shared = *device_of(context).shared;
  const Guard guard(fabric->control);
  context_ = charge(shared, resource) ? &shared : fail_null(ENOMEM);
}

Charge::~Charge() {
  if (context_ == nullptr) return;
  const Guard guard(fabric->control);
  refund(*context_, resource_);
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attr, std::size_t size) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return errno;
  ++port->adapter->usage.port_queries;
  ibv_port_attr current = port->attr;
  current.lid = port->lid();
  if (port->outages != 0) current.state = IBV_PORT_DOWN;
  constexpr std::uint8_t kPolling = 2;
  if (current.state == IBV_PORT_DOWN) current.phys_state = kPolling;
  std::memset(attr, 0, size);
  std::memcpy(attr, &current, std::min(size, sizeof current));
  // rdma-core 49 added `active_speed_ex` here, and the program's headers may be newer than these.
  constexpr std::size_t kExtendedSpeed = offsetof(ibv_port_attr, port_cap_flags2) + 4;
  const std::uint32_t speed = 1U << port->speed;
  if (size >= kExtendedSpeed + sizeof speed) {
    std::memcpy(reinterpret_cast<char*>(attr) + kExtendedSpeed, &speed, sizeof speed);
  }
  return 0;
}

IBNEM_SIM_EXPORT ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  if (!attach_fabric()) return fail_null(EPERM);
  const int host = current_host();
  if (host < 0) return fail_null(EINVAL);
  auto* list = static_cast<ibv_device**>(std::calloc(kMaxHcas + 1, sizeof(void*)));
  if (list == nullptr) return nullptr;
  forgives_destroys();
  int found = 0;
  for (Adapter& adapter : fabric->adapters_of(host)) {
    if (Device* device = adapter.listed() ? device_for(adapter) : nullptr) list[found++] = device;
  }
  if (found > 1 && adapter_of(list[0]).shuffled) shuffle({list, list + found}, host);
  if (count != nullptr) *count = found;
  return list;
}

IBNEM_SIM_EXPORT void ibv_free_device_list(ibv_device** list) {
  std::free(list);
}

IBNEM_SIM_EXPORT const char* ibv_get_device_name(ibv_device* device) {
  return device->name;
}

IBNEM_SIM_EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  return adapter_of(device).attr.node_guid;
}

IBNEM_SIM_EXPORT int ibv_get_device_index(ibv_device* device) {
  return adapter_of(device).index;
}

IBNEM_SIM_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  Owned<OpenDevice> opened = make<OpenDevice>();
  if (opened == nullptr || !opened->events.open()) return nullptr;
  Process* process = join_fabric();
  if (process == nullptr) return fail_null(EAGAIN);
  opened->adapter = &adapter_of(device);
  if (!open_context(*opened, *process)) {
    const int error = errno;
    leave_fabric();
    return fail_null(error);
  }
  fill_operations(*opened);
  obey_single_threaded(*opened);
  opened->forgives_destroys = forgives_destroys();
  opened->context.device = device;
  opened->context.async_fd = opened->events.fd();
  return &opened.release()->context;
}

IBNEM_SIM_EXPORT int ibv_close_device(ibv_context* context) {
  const Owned<OpenDevice> opened(&device_of(context));
  for (Qp* qp = opened->qps.first(); qp != nullptr; qp = qp->next_sibling) remove_from_agenda(*qp);
  {
    const Guard guard(fabric->control);
    unpin(*opened, opened->pinned_bytes);
    release(*opened->shared);
  }
  leave_fabric();
  return 0;
}

IBNEM_SIM_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attr) {
  if (has_failed(context)) return errno;
  *attr = device_of(context).adapter->attr;
  return 0;
}

IBNEM_SIM_EXPORT int ibv_query_port(ibv_context* context, std::uint8_t number,
                                    _compat_ibv_port_attr* attr) {
  return query_port(context, number, reinterpret_cast<ibv_port_attr*>(attr),
                    offsetof(ibv_port_attr, flags));
}

IBNEM_SIM_EXPORT int ibv_query_gid(ibv_context* context, std::uint8_t number, int index,
                                   ibv_gid* gid) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return -1;
  if (index < 0 || index >= port->attr.gid_tbl_len) return fail_minus_one(EINVAL);
  const Gid* entry = port->gid(index);
  *gid = entry != nullptr ? entry->value : ibv_gid{};
  return 0;
}

IBNEM_SIM_EXPORT int _ibv_query_gid_ex(ibv_context* context, std::uint32_t number,
                                       std::uint32_t index, ibv_gid_entry* entry,
                                       std::uint32_t flags, std::size_t entry_size) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return errno;
  if (flags != 0 || entry_size < sizeof *entry ||
      index >= static_cast<std::uint32_t>(port->attr.gid_tbl_len)) {
    return fail_with(EINVAL);
  }
  // Faults move entries under this lock.
  const Guard guard(fabric->control);
  if (port->gid(index) == nullptr) return fail_with(ENODATA);
  *entry = entry_for(*port, index);
  return 0;
}

IBNEM_SIM_EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                                              std::size_t capacity, std::uint32_t flags,
                                              std::size_t entry_size) {
  if (has_failed(context)) return -errno;
  if (flags != 0 || entry_size < sizeof *entries) return -EINVAL;
  const Guard guard(fabric->control);
  std::size_t found = 0;
  for (const Port& port : device_of(context).adapter->fitted_ports()) {
    for (int index = 0; index < port.attr.gid_tbl_len; ++index) {
      if (port.gid(index) == nullptr) continue;
      if (found == capacity) return -EINVAL;
      char* target = reinterpret_cast<char*>(entries) + found++ * entry_size;
      *reinterpret_cast<ibv_gid_entry*>(target) = entry_for(port, index);
    }
  }
  return static_cast<ssize_t>(found);
}

// Private to rdma-core, whose ibv_devinfo calls it. 0 is InfiniBand or RoCE v1, and 1 is RoCE v2.
IBNEM_SIM_EXPORT int ibv_query_gid_type(ibv_context* context, std::uint8_t number,
                                        unsigned int index, int* type) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return -1;
  const Gid* entry = port->gid(index);
  *type = entry != nullptr && entry->type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  return 0;
}

IBNEM_SIM_EXPORT int ibv_query_pkey(ibv_context* context, std::uint8_t number, int index,
                                    __be16* pkey) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return -1;
  if (index < 0 || index >= port->attr.pkey_tbl_len) return fail_minus_one(EINVAL);
  *pkey = htobe16(port->pkey(index));
  return 0;
}

IBNEM_SIM_EXPORT int ibv_get_pkey_index(ibv_context* context, std::uint8_t number, __be16 pkey) {
  const Port* port = port_of(context, number);
  if (port == nullptr) return -1;
  for (int index = 0; index < port->attr.pkey_tbl_len; ++index) {
    if (port->pkey(index) == be16toh(pkey)) return index;
  }
  return fail_minus_one(ENOENT);
}

}  // namespace ibnem::sim
