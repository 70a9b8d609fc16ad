#include "verbs/handles.h"

#include "support/text.h"

namespace ibnem::verbs {

Status check(int code, std::string_view call) {
  if (code == 0) return {};
  return Error{concat(call, " failed: ", describe_errno(code > 0 ? code : errno))};
}

Error last_error(std::string_view call) {
  return check(-1, call).error();
}

}  // namespace ibnem::verbs
