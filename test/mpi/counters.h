/* The netmod's counters, as a running program reads them through MPI_T. */
#ifndef TEST_MPI_COUNTERS_H
#define TEST_MPI_COUNTERS_H

#include "common.h"

static inline MPI_T_pvar_handle open_counter(MPI_T_pvar_session session, const char* name,
                                             int kind) {
  int index = 0;
  int count = 0;
  MPI_T_pvar_handle handle;
  CHECK(MPI_T_pvar_get_index(name, kind, &index) == MPI_SUCCESS);
  CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS);
  return handle;
}

static inline unsigned long long read_counter(MPI_T_pvar_session session,
                                              MPI_T_pvar_handle handle) {
  unsigned long long value = 0;
  CHECK(MPI_T_pvar_read(session, handle, &value) == MPI_SUCCESS);
  return value;
}

#endif
