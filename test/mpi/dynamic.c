/* Spawn, connect and accept: streams made from a business card alone. */
#include "common.h"

static char* program;

static void child(void) {
  MPI_Comm parent;
  MPI_Comm_get_parent(&parent);
  talk_and_part(&parent, 0);
}

static void spawn(void) {
  for (int round = 0; round < 2; ++round) {
    MPI_Comm children;
    MPI_Comm_spawn(program, (char*[]){"child", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                   &children, MPI_ERRCODES_IGNORE);
    talk_and_part(&children, 1);
  }
}

static void connect_and_accept(void) {
  char port[MPI_MAX_PORT_NAME] = "";
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
  for (int round = 0; round < 5; ++round) {
    MPI_Comm other;
    (rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    talk_and_part(&other, rank);
  }
  if (rank == 0) MPI_Close_port(port);
}

/* A name that is no port's, and the port of a process that is not there. */
static void bad_ports(void) {
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm other;
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  int code = MPI_Comm_connect("nowhere:27", MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
  CHECK(error_class(code) == MPI_ERR_PORT);
  MPI_Open_port(MPI_INFO_NULL, port);
  char* key = strstr(port, "ibnem#") + strlen("ibnem#01");
  *key = *key == '0' ? '1' : '0';
  code = MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
  CHECK(error_class(code) == MPI_ERR_PORT);
  MPI_Close_port(port);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"spawn", spawn},
                                {"child", child},
                                {"connect", connect_and_accept},
                                {"bad-ports", bad_ports},
                                {NULL, NULL}};
  program = argv[0];
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
