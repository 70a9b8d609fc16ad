/* libibnem's settings as MPI_T control variables, and its counters as performance variables. They
 * are registered at run time, so a new one needs no change here and no rebuild of MPICH. */
#include "ib_impl.h"

#include <ibnem/variables.h>

#define CATEGORY "NEMESIS_IB"
#define COUNTER_PREFIX "nemesis_ib_"

/* MPI_T keeps pointers to names and values, and may be used after MPI_Finalize, so these stay. */
typedef struct variable {
  struct variable* next;
  int setting;
  bool is_total;    /* which must never fall, and so adds up over sessions */
  uint64_t earlier; /* its count in the sessions that have ended */
  char name[];
} variable;

static variable* settings;
static variable* counters;

static void clear(variable** list) {
  while (*list != NULL) {
    variable* next = (*list)->next;
    MPL_direct_free(*list);
    *list = next;
  }
}

static variable* add_variable(variable** list, const char* prefix, const char* name) {
  const size_t size = strlen(prefix) + strlen(name) + 1;
  variable* added = MPL_direct_calloc(1, sizeof *added + size);
  if (added == NULL) return NULL;
  snprintf(added->name, size, "%s%s", prefix, name);
  added->next = *list;
  *list = added;
  return added;
}

static void register_setting(const ibnem_setting_info* setting) {
  variable* added = add_variable(&settings, "", setting->name);
  if (added == NULL) return;
  MPIR_T_cvar_value_t value = {.d = setting->number};
  added->setting = setting->number;
  /* MPICH copies a text into storage of its own. A count of 1 would make it a single character. */
  const bool text = setting->text != NULL;
  if (text) value.str = setting->text;
  MPIR_T_CVAR_REGISTER_impl(text ? MPI_CHAR : MPI_INT, added->name, &added->setting,
                            text ? (int)strlen(setting->text) + 2 : 1, MPI_T_ENUM_NULL,
                            MPI_T_VERBOSITY_USER_BASIC, MPI_T_BIND_NO_OBJECT, MPI_T_SCOPE_CONSTANT,
                            NULL, NULL, value, CATEGORY, setting->help);
}

static uint64_t count_of(const variable* counter) {
  uint64_t count = 0;
  if (MPID_nem_ib_endpoint == NULL) return counter->earlier;
  ibnem_counter(MPID_nem_ib_endpoint, counter->name + strlen(COUNTER_PREFIX), &count);
  return counter->is_total ? counter->earlier + count : count;
}

static void read_counter(void* address, void* object, int count, void* value) {
  (void)object;
  (void)count;
  *(unsigned long long*)value = count_of(address);
}

static void register_counter(const ibnem_counter_info* counter) {
  variable* added = add_variable(&counters, COUNTER_PREFIX, counter->name);
  if (added == NULL) return;
  added->is_total = !counter->is_level;
  MPIR_T_PVAR_REGISTER_impl(counter->is_level ? MPI_T_PVAR_CLASS_LEVEL : MPI_T_PVAR_CLASS_COUNTER,
                            MPI_UNSIGNED_LONG_LONG, added->name, added, 1, MPI_T_ENUM_NULL,
                            MPI_T_VERBOSITY_USER_BASIC, MPI_T_BIND_NO_OBJECT,
                            MPIR_T_PVAR_FLAG_READONLY | MPIR_T_PVAR_FLAG_CONTINUOUS, read_counter,
                            NULL, CATEGORY, counter->help);
}

void MPID_nem_ib_register_variables(void) {
  if (ib_mpit_has_category(CATEGORY)) return;
  clear(&settings);
  clear(&counters);
  ibnem_each_setting(MPID_nem_ib_endpoint, register_setting);
  ibnem_each_counter(register_counter);
  MPIR_T_cat_add_desc(CATEGORY, "The ib netmod, for InfiniBand and RoCE");
}

void MPID_nem_ib_keep_last_counts(void) {
  for (variable* counter = counters; counter != NULL; counter = counter->next) {
    counter->earlier = count_of(counter);
  }
}
