// Address handles.
#include <netinet/in.h>
#include <netinet/ip.h>

#include <cstring>

#include "sim/adapter/firmware.h"
#include "sim/adapter/objects.h"

namespace ibnem::sim {
namespace {

ibv_gid mapped_ipv4(std::uint32_t address) {
  ibv_gid gid{};
  gid.raw[10] = gid.raw[11] = 0xff;
  std::memcpy(gid.raw + 12, &address, sizeof address);
  return gid;
}

// Fills in the way back to the sender, and returns the local GID that the packet was sent to.
Gid read_routing_header(const Port& port, const ibv_grh& header, ibv_global_route& back) {
  const std::uint32_t first_word = ntohl(header.version_tclass_flow);
  if (port.roce() && first_word >> 28 != 6) {
    iphdr ipv4{};
    std::memcpy(&ipv4, reinterpret_cast<const char*>(&header + 1) - sizeof ipv4, sizeof ipv4);
    back.dgid = mapped_ipv4(ipv4.saddr);
    back.hop_limit = ipv4.ttl;
    back.traffic_class = ipv4.tos;
    return {mapped_ipv4(ipv4.daddr), IBV_GID_TYPE_ROCE_V2};
  }
  back.dgid = header.sgid;
  back.flow_label = first_word & IB_GRH_FLOWLABEL_MASK;
  back.hop_limit = header.hop_limit;
  back.traffic_class = first_word >> 20;
  if (!port.roce()) return {header.dgid, IBV_GID_TYPE_IB};
  return {header.dgid,
          header.next_hdr == IPPROTO_UDP ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1};
}

}  // namespace

IBNEM_SIM_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  Adapter& adapter = *device_of(pd->context).adapter;
  if (adapter.driver.lacks_ud) return fail_null(EOPNOTSUPP);
  Charge charge(pd->context, kAhs);
  Owned<Ah> ah = charge ? make<Ah>() : nullptr;
  if (ah == nullptr) return nullptr;
  if (const int error = load_address(adapter, *attr, ah->path)) {
    await_resolution(adapter, error);
    return fail_null(error);
  }
  ah->context = pd->context;
  ah->pd = pd;
  ++static_cast<Pd*>(pd)->users;
  ++adapter.usage.address_handles;
  charge.keep();
  return ah.release();
}

IBNEM_SIM_EXPORT int ibv_destroy_ah(ibv_ah* verbs_ah) {
  if (cannot_destroy(verbs_ah->context)) return errno;
  const Owned<Ah> ah(static_cast<Ah*>(verbs_ah));
  --static_cast<Pd*>(ah->pd)->users;
  const Guard guard(fabric->control);
  refund(*device_of(ah->context).shared, kAhs);
  return 0;
}

IBNEM_SIM_EXPORT int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_number, ibv_wc* wc,
                                         ibv_grh* header, ibv_ah_attr* attr) {
  const Port* port = device_of(context).adapter->port(port_number);
  if (port == nullptr) return fail_minus_one(EINVAL);
  *attr = {
      .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port_number};
  if ((wc->wc_flags & IBV_WC_GRH) == 0) return 0;
  attr->is_global = 1;
  const Gid local = read_routing_header(*port, *header, attr->grh);
  const int index = port->find_gid(local.value, local.type);
  if (index < 0) return fail_minus_one(ENOENT);
  attr->grh.sgid_index = index;
  return 0;
}

IBNEM_SIM_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* header,
                                               std::uint8_t port_number) {
  ibv_ah_attr attr{};
  if (ibv_init_ah_from_wc(pd->context, port_number, wc, header, &attr) != 0) return nullptr;
  return ibv_create_ah(pd, &attr);
}

}  // namespace ibnem::sim
