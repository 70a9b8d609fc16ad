#include "verbs/device.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "support/system.h"
#include "support/text.h"

namespace ibnem::verbs {
namespace {

bool any_file_matches(const std::string& pattern) {
  glob_t found{};
  const bool any = glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0;
  globfree(&found);
  return any;
}

bool forbidden(const std::string& path, int mode) {
  return access(path.c_str(), mode) != 0 && (errno == EACCES || errno == EPERM);
}

std::string sysfs_root() {
  const char* path = std::getenv("SYSFS_PATH");  // as libibverbs does
  return path != nullptr ? path : "/sys";
}

// Refused the device's file, libibverbs tries another path, and reports that one's absence.
Error explain_failed_open(const ibv_device& device) {
  Error reported = last_error("ibv_open_device");
  const std::string file = concat("/dev/infiniband/", device.dev_name);
  if (!forbidden(file, R_OK | W_OK)) return reported;
  return {concat("no permission to open it; let this user read and write ", file)};
}

}  // namespace

Error explain_absence(const std::string& sys, const std::string& dev) {
  if (!any_file_matches(sys + "/class/infiniband/*")) {
    return {"the kernel knows no RDMA adapter (/sys/class/infiniband is empty or absent)"};
  }
  if (forbidden(dev + "/infiniband", R_OK | X_OK)) {
    return {"no permission to enter /dev/infiniband; give this user access to it"};
  }
  if (!any_file_matches(dev + "/infiniband/uverbs*")) {
    return {"/dev/infiniband is missing; load ib_uverbs, or pass the folder into the container"};
  }
  return {"libibverbs has no provider library for the adapter; install ibverbs-providers"};
}

void attract_pages(const Devices& devices, void* start, std::size_t bytes) {
  for (const auto& device : devices) {
    if (device) return device->locality().attract_pages(start, bytes);
  }
}

Result<std::vector<std::string>> list_devices() {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count));
  if (!list || count == 0) return explain_absence(sysfs_root(), "/dev");
  std::vector<std::string> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i) names.emplace_back(ibv_get_device_name(list.get()[i]));
  return names;
}

unsigned count_ports(const std::string& name) {
  const std::string folder = concat(sysfs_root(), "/class/infiniband/", name, "/ports/");
  unsigned count = 0;
  while (std::ifstream(concat(folder, count + 1, "/rate"))) ++count;
  return count;
}

// A share that would not hold the UD QPs and two more could never connect all its peers. Then the
// ranks take what they can get, which works if not all of them use this adapter.
int Device::qp_share() const {
  const int share = limits_.max_qp / std::max(tuning.ranks_on_node, 1);
  return share >= limits_.phys_port_cnt + 2 ? share : limits_.max_qp;
}

Result<std::shared_ptr<Device>> Device::open(const std::string& name) {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count));
  if (!list) return last_error("ibv_get_device_list");
  ibv_device** entry = list.get();
  while (*entry != nullptr && name != ibv_get_device_name(*entry)) ++entry;
  if (*entry == nullptr) return Error{"the adapter has gone"};

  auto device = std::make_shared<Device>();
  device->name_ = name;
  device->locality_ = Locality(*entry);
  device->context_.reset(ibv_open_device(*entry));
  if (!device->context_) return explain_failed_open(**entry);
  if (auto status = make_nonblocking(device->context_->async_fd); !status) return status.error();
  if (auto status =
          check(ibv_query_device(device->context(), &device->limits_), "ibv_query_device");
      !status) {
    return status.error();
  }
  device->domain_.reset(ibv_alloc_pd(device->context()));
  if (!device->domain_) return last_error("ibv_alloc_pd");
  return device;
}

}  // namespace ibnem::verbs
