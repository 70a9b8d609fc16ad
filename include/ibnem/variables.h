/* libibnem's settings and counters, for MPI_T. Like ibnem.h, it is private to the netmod. */
#ifndef IBNEM_VARIABLES_H
#define IBNEM_VARIABLES_H

#include <ibnem/ibnem.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The strings of these two last only as long as the call that shows them. */
typedef struct ibnem_setting_info {
  const char* name; /* of its environment variable */
  const char* help;
  const char* text; /* the value, or null if that is the number */
  int number;       /* 0 or 1 for a switch; -1 for auto */
} ibnem_setting_info;

typedef struct ibnem_counter_info {
  const char* name; /* as ibnem_counter takes it */
  const char* help;
  int is_level; /* as opposed to a running total */
} ibnem_counter_info;

/* With no endpoint, shows the settings that one would have. */
IBNEM_API void ibnem_each_setting(const ibnem_endpoint* endpoint,
                                  void (*show)(const ibnem_setting_info* setting));
IBNEM_API void ibnem_each_counter(void (*show)(const ibnem_counter_info* counter));

#ifdef __cplusplus
}
#endif

#endif
