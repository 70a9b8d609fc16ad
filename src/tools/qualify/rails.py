"""Which ports of the nodes belong together, and which nodes talk to which."""
from collections import Counter
from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple, TypeVar

from .cluster import Json

Value = TypeVar("Value", int, str, Tuple[str, ...])


class Rail(NamedTuple):
    name: str
    ports: List[Optional[Json]]  # by rank, as ibnem-info has them

    def active(self) -> Dict[int, Json]:
        return {rank: port for rank, port in enumerate(self.ports) if port and port["active"]}

    def port_name(self, rank: int) -> str:
        port = self.ports[rank]
        return str(port["port"]) if port else self.name


def usual(values: Sequence[Value]) -> Value:
    """The commonest, and of several the greatest."""
    return max((count, value) for value, count in Counter(values).items())[1]


def find_rails(nodes: List[Json]) -> List[Rail]:
    """Ports of one name. A node that names all its ports otherwise is matched in order."""
    ports = [{port["port"]: port for port in node["chosen"]} for node in nodes]
    common = usual([tuple(sorted(own)) for own in ports])
    for rank, own in enumerate(ports):
        if len(own) == len(common) and own.keys().isdisjoint(common):
            ports[rank] = dict(zip(common, (own[name] for name in sorted(own))))
    return [Rail(name, [own.get(name) for own in ports])
            for name in sorted({name for own in ports for name in own})]


def find_partners(members: Sequence[int], size: int) -> List[List[int]]:
    """By rank: its neighbours in a ring of the members, and the one opposite.

    Several partners tell a bad node from its bad partner. The pairs take their turns in a few
    rounds, whatever the size, and in one order for all, so that none waits in a circle.
    """
    count = len(members)
    pairs = {(min(one, other), max(one, other))
             for at, one in enumerate(members) for step in (1, count // 2)
             for other in [members[(at + step) % count]] if other != one}
    turns: List[Dict[int, int]] = [{} for _ in range(size)]
    for one, other in sorted(pairs):
        taken: Set[int] = {*turns[one], *turns[other]}
        turn = min(set(range(len(taken) + 1)) - taken)
        turns[one][turn], turns[other][turn] = other, one
    return [[own[turn] for turn in sorted(own)] for own in turns]
