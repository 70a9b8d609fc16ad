/* A short exchange of each protocol, between two ranks, for a fault to strike at every step. */
#include "common.h"

int main(void) {
  enum { kInts = 5000 };
  static int numbers[2 * kInts];
  start(MPI_THREAD_SINGLE);
  const int other = 1 - rank;

  /* Eager, in more packets than the credits that the script allows; then rendezvous by read. */
  const int sizes[] = {8, 16000, 8, 200000};
  for (int i = 0; i < 4; ++i) {
    (rank == 0 ? send_checked : receive_checked)(sizes[i], other, i, MPI_COMM_WORLD);
  }

  /* Rendezvous by copy, the other way. */
  MPI_Datatype type;
  MPI_Type_vector(kInts, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  for (int k = 0; rank == 1 && k < kInts; ++k) numbers[2 * k] = k;
  if (rank == 1) MPI_Send(numbers, 1, type, other, 0, MPI_COMM_WORLD);
  if (rank == 0) MPI_Recv(numbers, 1, type, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int k = 0; k < kInts; ++k) CHECK(numbers[2 * k] == k);
  MPI_Type_free(&type);

  /* Synchronous, and last of all a message that only finalize can see through. */
  if (rank == 0) MPI_Ssend(NULL, 0, MPI_BYTE, other, 4, MPI_COMM_WORLD);
  if (rank == 1) receive_checked(0, other, 4, MPI_COMM_WORLD);
  (rank == 1 ? send_checked : receive_checked)(100, other, 5, MPI_COMM_WORLD);
  return MPI_Finalize();
}
