#include "verbs/handles.h"

#include "support/text.h"

namespace ibnem::verbs {

Failure check(int status, std::string_view call) {
  if (status == 0) return {};
  return Error{concat(call, " failed: ", describe_errno(status > 0 ? status : errno))};
}

Error last_error(std::string_view call) {
  return *check(-1, call);
}

}  // namespace ibnem::verbs
