#include "verbs/handles.h"

#include "support/text.h"

namespace ibnem::verbs {

Status check(int code, std::string_view call) {
  if (code == 0) return {};
  if (code < 0) code = errno;
  return Error{concat(call, " failed: ", describe_errno(code)), code};
}

Error last_error(std::string_view call) {
  return check(-1, call).error();
}

}  // namespace ibnem::verbs
