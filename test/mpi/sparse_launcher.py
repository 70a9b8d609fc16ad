#!/usr/bin/env python3
"""usage: sparse_launcher.py SIZE RANK,RANK... PROGRAM [ARGUMENT...]

Speaks PMI-1 as if it had started a job of SIZE ranks, one a node, but starts only those named.
They get the software adapter's first hosts.
"""
import os
import socket
import subprocess
import sys
import threading


class Job:
    """The key-value store and the barrier that the started ranks share."""

    def __init__(self, size: int, started: int) -> None:
        self.store = {"PMI_process_mapping": f"(vector,(0,{size},1))"}
        self.barrier = threading.Barrier(started)

    def answer(self, request: dict[str, str]) -> str:
        match request["cmd"]:
            case "init":
                return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case "get_maxes":
                return "maxes kvsname_max=256 keylen_max=64 vallen_max=1024"
            case "get_appnum":
                return "appnum appnum=0"
            case "get_my_kvsname":
                return "my_kvsname kvsname=sparse"
            case "put":
                self.store[request["key"]] = request["value"]
                return "put_result rc=0 msg=success"
            case "get" if request["key"] in self.store:
                return f"get_result rc=0 msg=success value={self.store[request['key']]}"
            case "get":
                return "get_result rc=-1 msg=not_found value=unknown"
            case "barrier_in":
                self.barrier.wait()
                return "barrier_out"
            case "finalize":
                return "finalize_ack"
        raise EOFError

    def serve(self, connection: socket.socket) -> None:
        """Returns when the rank has ended or aborted, which also ends the others' barriers."""
        with connection, connection.makefile() as lines:
            try:
                for line in lines:
                    request = dict(word.split("=", 1) for word in line.split() if "=" in word)
                    connection.sendall(f"cmd={self.answer(request)}\n".encode())
            except (EOFError, threading.BrokenBarrierError):
                self.barrier.abort()


def start(job: Job, size: int, rank: str, host: int, command: list[str]) -> subprocess.Popen[bytes]:
    ours, theirs = socket.socketpair()
    variables = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": rank, "PMI_SIZE": str(size),
                 "IBNEM_SIM_HOST": str(host)}
    with theirs:
        process = subprocess.Popen(command, env=os.environ | variables, pass_fds=[theirs.fileno()])
    threading.Thread(target=job.serve, args=[ours], daemon=True).start()
    return process


def main() -> int:
    size, ranks = int(sys.argv[1]), sys.argv[2].split(",")
    job = Job(size, len(ranks))
    processes = [start(job, size, rank, host, sys.argv[3:]) for host, rank in enumerate(ranks)]
    return int(any([process.wait() for process in processes]))


if __name__ == "__main__":
    sys.exit(main())
