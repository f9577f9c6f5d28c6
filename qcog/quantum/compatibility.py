"""The compatibility graph of a set of events, and its chordless cycles.

On a chordal graph the marginals of the cliques extend to one joint distribution (Vorob'ev's
theorem), so quantum contextuality needs a chordless cycle of four or more events.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

from qcog.language.tree import get_event_key
from qcog.quantum.validation import HilbertSpace


def compatibility_graph(events: Mapping[str, Any]) -> nx.Graph:
    """Build the graph of `events`, with an edge wherever two projectors, each (n, n), commute.

    >>> events = {"A": np.diag([1, 0]), "B": np.ones((2, 2)) / 2, "C": np.eye(2)}
    >>> list(compatibility_graph(events).edges)
    [('A', 'C'), ('B', 'C')]
    """
    space = HilbertSpace()
    projectors = space.read_events(events)
    graph = nx.empty_graph(list(projectors))
    for (name, projector), (other_name, other_projector) in combinations(projectors.items(), 2):
        if (
            np.abs(projector @ other_projector - other_projector @ projector).max()
            <= space.tolerance
        ):
            graph.add_edge(name, other_name)
    return graph


def find_chordless_cycles(graph: nx.Graph) -> list[tuple[str, ...]]:
    """Return the sorted cycles, each from its first event towards that event's first neighbour.

    >>> find_chordless_cycles(nx.Graph(["AB", "CB", "CD", "DA"]))
    [('A', 'B', 'C', 'D')]
    """
    cycles = []
    for cycle in nx.chordless_cycles(graph):
        start_index = cycle.index(min(cycle, key=get_event_key))
        first_event, *other_events = cycle[start_index:] + cycle[:start_index]
        cycles.append(
            (
                first_event,
                *min(other_events, other_events[::-1], key=lambda names: get_event_key(names[0])),
            )
        )
    return sorted(cycles, key=lambda names: list(map(get_event_key, names)))
