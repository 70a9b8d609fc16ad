// What configure decided. The Makefile writes the definitions, so that only they depend on it.
#pragma once

namespace ibnem {

const char* version();
const char* default_site_file();

}  // namespace ibnem
