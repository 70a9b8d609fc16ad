#pragma once

#include <cassert>

namespace ibnem {

#ifdef IBNEM_DEBUG
inline constexpr bool kDebug = true;
#else
inline constexpr bool kDebug = false;
#endif

}  // namespace ibnem

// An invariant of our own code, checked under --enable-debug. Never for what a user or a peer can
// cause.
#define IBNEM_ASSERT(condition)                     \
  do {                                              \
    if constexpr (ibnem::kDebug) assert(condition); \
  } while (false)
