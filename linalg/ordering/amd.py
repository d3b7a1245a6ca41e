"""Approximate minimum degree ordering, after the algorithm of Amestoy, Davis and Duff.

Elimination is simulated on a quotient graph. An eliminated pivot becomes an *element*, which stands
for the clique of its *members*; a *variable* lists the elements it is in, then the variables it is
still joined to directly. A variable's list never grows, so it stays where the graph had it.
Elements are appended to a pool, which is compacted when it fills. Variables with the same list
are merged and eliminated together.

Pivots are ranked by the fill that their approximate degree implies, as Rothberg and Eisenstat
proposed. On 3D meshes that takes a fifth or more off the work of factorizing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import f64, i64
from sparsefield.frontend.func import func
from sparsefield.linalg.ordering.graph import Graph
from sparsefield.runtime.routine import routine
from sparsefield.values.functions import sqrt

# What the inner loops read, one row a vertex.
START = 0  # where its list begins: in `lists` for a variable, in `pool` for an element
LENGTH = 1  # of that list; 0 for an absorbed element
ELEMENTS = 2  # how many entries of a variable's list are elements
WEIGHT = 3  # the vertices a variable stands for; negated while in the pivot's element; 0 once gone
DEGREE = 4  # a variable's approximate external degree; the total weight of an element's members
VISITED = 5  # the last step that set an element's OUTSIDE
OUTSIDE = 6  # the weight of an element's members that the pivot's element lacks
MARK = 7  # the last variable whose list was found to hold this vertex, during one comparison

# The lists of variables by score, and by hash while they are in the pivot's element. The first of a
# list by score has -1 - score as its PREVIOUS.
NEXT, PREVIOUS, SCORE_HEAD, HASH_HEAD = range(4)
NONE = -1


def amd(graph: Graph) -> np.ndarray:
    """The vertices in the order to eliminate them."""
    n, edges = graph.size, len(graph.neighbours)
    degrees = np.diff(graph.indptr)
    # A vertex joined to much of the graph would be updated at every step: it goes last instead.
    is_hub = degrees > max(32, 10 * n**0.5)
    room = 2 * (edges + n)
    node = np.zeros((n, 8), np.int32 if room < 2**31 else np.int64)
    node[:, START] = graph.indptr[:-1]
    node[:, LENGTH] = node[:, DEGREE] = degrees
    node[:, WEIGHT] = ~is_hub
    links = np.full((n + 1, 4), NONE, np.int32)
    leader, pivots = np.arange(n, dtype=np.int32), np.empty(n, np.int32)
    remaining = n - int(is_hub.sum())
    steps = _eliminate(
        node, links, graph.neighbours.copy(), np.empty(room, np.int32), leader, pivots, remaining
    )

    while not np.array_equal(next_leader := leader[leader], leader):
        leader = next_leader
    step = np.full(n, steps, np.int64)
    step[pivots[:steps]] = np.arange(steps)
    return (np.sort(step[leader] << 32 | np.arange(n)) & 0xFFFFFFFF).astype(np.int32)


@func
def _enlist(links: Any, v: Any, score: Any) -> None:
    head = links[score, SCORE_HEAD]
    links[v, NEXT] = head
    links[v, PREVIOUS] = -1 - score
    if head != NONE:
        links[head, PREVIOUS] = v
    links[score, SCORE_HEAD] = v


@func
def _unlist(links: Any, v: Any) -> None:
    after = links[v, NEXT]
    before = links[v, PREVIOUS]
    if after != NONE:
        links[after, PREVIOUS] = before
    if before >= 0:
        links[before, NEXT] = after
    else:
        links[-1 - before, SCORE_HEAD] = after


@func
def _score(degree: Any, joined: Any, weight: Any) -> Any:
    """The root of the new edges among `degree` neighbours, `joined` of which form a clique already.

    A merged variable gets a discount, since it eliminates several vertices for that fill.
    """
    return i64(sqrt(f64(degree - joined) * f64(degree + joined) / sqrt(f64(weight))))


@func
def _compact(node: Any, pool: Any, pivots: Any, steps: Any) -> Any:
    """Slide the live elements, which lie in pivot order, to the front; return where they end."""
    end = 0
    for step in range(steps):
        e = pivots[step]
        start = i64(node[e, START])
        node[e, START] = end
        for k in range(node[e, LENGTH]):
            pool[end] = pool[start + k]
            end += 1
    return end


@func
def _form_element(node: Any, links: Any, lists: Any, pool: Any, pivot: Any, begin: Any) -> Any:
    """Append the pivot's neighbours to the pool, absorbing its elements; return where they end."""
    end = i64(begin)
    start = i64(node[pivot, START])
    for k in range(node[pivot, LENGTH]):
        entry = lists[start + k]
        is_element = k < node[pivot, ELEMENTS]
        for m in range(i64(node[entry, LENGTH]) if is_element else i64(1)):
            v = pool[node[entry, START] + m] if is_element else entry
            if node[v, WEIGHT] > 0:
                node[v, WEIGHT] = -node[v, WEIGHT]
                _unlist(links, v)
                pool[end] = v
                end += 1
        if is_element:
            node[entry, LENGTH] = 0
    return end


@func
def _measure_elements(node: Any, lists: Any, v: Any, step: Any) -> None:
    """Take member v's weight off the OUTSIDE of each element it is in."""
    start = i64(node[v, START])
    weight = node[v, WEIGHT]
    for p in range(start, start + node[v, ELEMENTS]):
        e = lists[p]
        node[e, OUTSIDE] = (node[e, OUTSIDE] if node[e, VISITED] == step else node[e, DEGREE]) + weight
        node[e, VISITED] = step


@func
def _prune(node: Any, lists: Any, v: Any, pivot: Any) -> Any:
    """Drop from v's list what the pivot's element covers, and add that element.

    Returns the weight that v reaches outside it, and the sum of the list as a hash.
    """
    start = i64(node[v, START])
    end = start
    outside = 0
    key = 0
    for p in range(start, start + node[v, ELEMENTS]):
        e = lists[p]
        if node[e, LENGTH] > 0 and node[e, OUTSIDE] > 0:
            outside += node[e, OUTSIDE]
            key += e
            lists[end] = e
            end += 1
        else:
            node[e, LENGTH] = 0
    middle = end
    for p in range(start + node[v, ELEMENTS], start + node[v, LENGTH]):
        u = lists[p]
        if node[u, WEIGHT] > 0:
            outside += node[u, WEIGHT]
            key += u
            lists[end] = u
            end += 1
    # There is room: v reached the pivot through an entry that has just been dropped.
    lists[end] = lists[middle]
    lists[middle] = lists[start]
    lists[start] = pivot
    node[v, ELEMENTS] = middle - start + 1
    node[v, LENGTH] = end - start + 1
    return outside, key


@func
def _merge_twins(node: Any, links: Any, lists: Any, leader: Any, first: Any) -> None:
    """Among the variables of one hash chain, merge those that have the same list."""
    v = i64(first)
    while v != NONE and links[v, NEXT] != NONE:
        length = node[v, LENGTH]
        for k in range(length):
            node[lists[node[v, START] + k], MARK] = v + 1
        before = v
        u = i64(links[v, NEXT])
        while u != NONE:
            shared = 0
            if node[u, LENGTH] == length:
                while shared < length and node[lists[node[u, START] + shared], MARK] == v + 1:
                    shared += 1
            if shared == length:
                leader[u] = v
                node[v, WEIGHT] += node[u, WEIGHT]
                node[u, WEIGHT] = 0
                links[before, NEXT] = links[u, NEXT]
            else:
                before = u
            u = i64(links[u, NEXT])
        for k in range(length):
            node[lists[node[v, START] + k], MARK] = 0
        v = i64(links[v, NEXT])


@func
def _update_members(
    node: Any, links: Any, lists: Any, pool: Any, leader: Any, pivot: Any, begin: Any, end: Any
) -> Any:
    """Prune and merge the members. Returns the weight of those that stay, and of those that go.

    A member with no neighbour outside the element goes with the pivot, since it adds no fill.
    """
    staying = 0
    going = 0
    buckets = min(i64(len(leader)), 4 * (end - begin))
    for p in range(begin, end):
        v = pool[p]
        outside, key = _prune(node, lists, v, pivot)
        if outside == 0:
            leader[v] = pivot
            going -= node[v, WEIGHT]
            node[v, WEIGHT] = 0
        else:
            staying -= node[v, WEIGHT]
            node[v, DEGREE] = min(i64(node[v, DEGREE]), outside)
            bucket = (key & 0x7FFFFFFF) * 2654435761 % 4294967296 * buckets >> 32
            links[v, NEXT] = links[bucket, HASH_HEAD]
            links[v, PREVIOUS] = bucket
            links[bucket, HASH_HEAD] = v
    for p in range(begin, end):
        if node[pool[p], WEIGHT] != 0:
            chain = links[pool[p], PREVIOUS]
            _merge_twins(node, links, lists, leader, links[chain, HASH_HEAD])
            links[chain, HASH_HEAD] = NONE
    return staying, going


@routine
def _eliminate(node: Any, links: Any, lists: Any, pool: Any, leader: Any, pivots: Any, count: int) -> int:
    """Fill `pivots` and return how many. Every other variable's `leader` chain ends at its pivot."""
    for v in range(len(leader)):
        if node[v, WEIGHT] > 0:
            _enlist(links, v, node[v, DEGREE])
    remaining = i64(count)
    steps = 0
    least = 0
    begin = 0
    while remaining > 0:
        while links[least, SCORE_HEAD] == NONE:
            least += 1
        pivot = links[least, SCORE_HEAD]
        _unlist(links, pivot)
        if begin + remaining > len(pool):
            begin = _compact(node, pool, pivots, steps)
        pivots[steps] = pivot
        steps += 1
        remaining -= node[pivot, WEIGHT]
        node[pivot, WEIGHT] = 0
        end = _form_element(node, links, lists, pool, pivot, begin)
        for p in range(begin, end):
            _measure_elements(node, lists, pool[p], steps)
        staying, going = _update_members(node, links, lists, pool, leader, pivot, begin, end)
        remaining -= going
        node[pivot, START] = begin
        for p in range(i64(node[pivot, START]), end):
            member = pool[p]
            weight = -node[member, WEIGHT]
            if weight > 0:
                degree = min(node[member, DEGREE] + staying, remaining) - weight
                node[member, WEIGHT] = weight
                node[member, DEGREE] = degree
                score = _score(degree, staying - weight, weight)
                _enlist(links, member, score)
                least = min(least, score)
                pool[begin] = member
                begin += 1
        node[pivot, LENGTH] = begin - node[pivot, START]
        node[pivot, DEGREE] = staying
    return steps
