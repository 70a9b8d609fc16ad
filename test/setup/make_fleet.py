#!/usr/bin/env python3
"""usage: make_fleet.py FOLDER JOBS

Copies the sample counter file into jobs of 100 ranks, ten to a host, on 1,000 hosts. node7's first
port is slow, all its ranks see that flap twice in each job, and they miss the registration cache.
"""
import json
import sys
from pathlib import Path

sample = json.loads(next(Path(__file__).parent.glob("samples/2/rank0-*")).read_text())
sample = {name: value for name, value in sample.items()
          if not name.startswith(("job/", "host/", "faults/"))}
for job in range(int(sys.argv[2])):
    folder = Path(sys.argv[1], f"day{job // 50}", str(job))
    folder.mkdir(parents=True)
    for rank in range(100):
        host = f"node{job % 100 * 10 + rank // 10}"
        record = dict(sample, rank=rank, size=100, reconnects=0, started_ms=1000 * job + rank,
                      time_ms=1000 * job + 500, **{f"job/{job}": 1, f"host/{host}": 1})
        if host == "node7":
            record.update({"port/sim0:1/gigabits": 25, "port/sim0:1/flaps": 2,
                           "regcache_misses": 500, "regcache_hits": 3})
        (folder / f"rank{rank}-{host}-1.json").write_text(json.dumps(record, indent=1))
