"""Checked traffic in large NumPy arrays, which are allocated and freed as Python pleases."""

import importlib
import sys
from typing import Any

ELEMENTS = 1 << 20
ROUNDS = 6


def libmpi_is_loaded() -> bool:
    with open("/proc/self/maps", encoding="utf-8") as maps:
        return "/libmpi" in maps.read()


def require(holds: bool, what: str) -> None:
    if not holds:
        raise AssertionError(what)


def exchange(numpy: Any, mpi: Any, seed: int) -> None:
    world = mpi.COMM_WORLD
    rank, ranks = world.rank, world.size
    right, left = (rank + 1) % ranks, (rank - 1) % ranks

    def array_of(owner: int) -> Any:
        return numpy.random.default_rng([seed, owner]).integers(1 << 40, size=ELEMENTS)

    def check(found: Any, expected: Any, what: str) -> None:
        require(numpy.array_equal(found, expected), f"{what}, round {seed}, rank {rank}")

    everyone = [array_of(owner) for owner in range(ranks)]
    mine, arrived = everyone[rank], numpy.empty(ELEMENTS, dtype=numpy.int64)
    world.Sendrecv(mine, right, recvbuf=arrived, source=left)
    check(arrived, everyone[left], "Sendrecv")
    check(world.sendrecv(mine, right, source=left), everyone[left], "pickled sendrecv")
    world.Allreduce(mine, arrived)
    check(arrived, sum(everyone), "Allreduce")
    world.Alltoall(mine, arrived)
    check(arrived, numpy.concatenate([a.reshape(ranks, -1)[rank] for a in everyone]), "Alltoall")

    window = mpi.Win.Create(mine, mine.itemsize, comm=world)
    window.Fence()
    window.Get(arrived, right)
    window.Fence()
    window.Free()
    check(arrived, everyone[right], "Get")


def main() -> None:
    numpy = importlib.import_module("numpy")
    require(not libmpi_is_loaded(), "libmpi was loaded before mpi4py")
    mpi = importlib.import_module("mpi4py.MPI")
    require(libmpi_is_loaded(), "mpi4py loaded no libmpi")
    for seed in range(ROUNDS):
        exchange(numpy, mpi, seed)
    sys.stdout.write("every array was right\n")


if __name__ == "__main__":
    main()
