#include "verbs/device.h"

#include <filesystem>

#include "support/system.h"
#include "support/text.h"

namespace ibnem::verbs {
namespace {

bool has_entries(const char* folder) {
  std::error_code failure;
  return !std::filesystem::is_empty(folder, failure) && !failure;
}

Error explain_absence() {
  if (!has_entries("/sys/class/infiniband")) {
    return {"the kernel knows no RDMA adapter (/sys/class/infiniband is empty or absent)"};
  }
  if (!has_entries("/dev/infiniband")) {
    return {"/dev/infiniband is missing; load ib_uverbs, or pass the folder into the container"};
  }
  return {"libibverbs has no provider library for the adapter; install ibverbs-providers"};
}

}  // namespace

Result<std::vector<std::string>> list_devices() {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count));
  if (!list || count == 0) return explain_absence();
  std::vector<std::string> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i) names.emplace_back(ibv_get_device_name(list.get()[i]));
  return names;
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
  device->context_.reset(ibv_open_device(*entry));
  if (!device->context_) {
    if (errno != EACCES && errno != EPERM) return last_error("ibv_open_device");
    return Error{"no permission to open it; give this user access to /dev/infiniband/uverbs*"};
  }
  if (auto failure = make_nonblocking(device->context_->async_fd)) return *failure;
  if (auto failure =
          check(ibv_query_device(device->context(), &device->limits_), "ibv_query_device")) {
    return *failure;
  }
  device->domain_.reset(ibv_alloc_pd(device->context()));
  if (!device->domain_) return last_error("ibv_alloc_pd");
  return device;
}

}  // namespace ibnem::verbs
