"""The parts of ibnem-qualify that need no cluster."""
import json
import tempfile
import unittest
from pathlib import Path

from qualify.cluster import Outcome, read_hosts
from qualify.judge import Run, judge_speeds
from qualify.rails import find_partners, find_rails


def node(*names: str) -> object:
    return {"chosen": [{"port": name, "active": True, "link_layer": "InfiniBand", "gigabits": 200}
                       for name in names]}


class Judgement(unittest.TestCase):
    def test_a_host_file_as_people_save_it(self) -> None:
        text = "a1:32\r\n\r\n# rack 2\r\na1\r\n  b.example slots=4 # new\r\n10.0.0.1"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(text.encode(encoding))
                self.assertEqual(read_hosts(Path(file.name)), ["a1", "b.example", "10.0.0.1"])

    def test_all_pairs_meet_within_a_few_rounds(self) -> None:
        for size in (*range(2, 40), 1001):
            waiting = find_partners(range(size), size)
            self.assertTrue(all(min(3, size - 1) <= len(own) <= 4 for own in waiting))
            for _ in range(7):
                ready = [rank for rank, own in enumerate(waiting)
                         if own and waiting[own[0]][0] == rank]
                for rank in ready:
                    waiting[rank].pop(0)
            self.assertFalse(any(waiting))

    def test_a_node_may_name_its_ports_otherwise(self) -> None:
        rails = find_rails([node("a:1", "b:1"), node("x:1", "y:1"), node("a:1", "b:1")])
        self.assertEqual([rail.port_name(1) for rail in rails], ["x:1", "y:1"])

    def test_a_slow_port_is_named_and_its_partners_are_not(self) -> None:
        for microseconds, megabytes, slow in ((1, 9000, True), (9, 24000, True), (7, 13000, False)):
            lines = [{"rank": rank, "partner": partner, "outcome": "ok",
                      "microseconds": microseconds if 3 in (rank, partner) else 1,
                      "megabytes": {"1048576": megabytes if 3 in (rank, partner) else 24000}}
                     for rank, own in enumerate(find_partners(range(6), 6)) for partner in own]
            run = Run(Outcome(0, "\n".join(map(json.dumps, lines)), ""), list("abcdef"))
            findings = judge_speeds(run.speeds(find_rails([node("a:1")] * 6)[0]), 0.5)
            self.assertEqual([(one.ranks, one.port) for one in findings],
                             [([3], "a:1")] if slow else [])

    def test_changed_data_and_a_job_that_ends_early_fail(self) -> None:
        line = '{"rank": 0, "partner": 1, "outcome": "corrupt"}'
        findings = Run(Outcome(None, line, ""), ["a", "b"]).findings()
        self.assertEqual([one.text for one in findings],
                         ["it saw data change on its way to or from b.",
                          "the job ran out of time."])


unittest.main()
