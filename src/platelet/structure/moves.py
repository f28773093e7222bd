"""Compiled moves through the space of orderings. An ordering scores as the best graph that agrees with it.

Integers that start from a literal are written np.int64(...), or Numba would compile each callee twice.
"""

from typing import NamedTuple

import numpy as np

from platelet.structure.families import CAPACITY, Lists, best, consider, forget, record, score
from platelet.structure.kernels import helper, inlined, kernel
from platelet.structure.scores import TOLERANCE
from platelet.structure.variables import MOST_PARENTS

FIRST_CANDIDATES = 16  # a variable starts with this many: its best single parents
MORE_CANDIDATES = 6  # and gains up to this many from each look at what to add to its parents
SWAP_CANDIDATES = 2  # or at what to put in the place of one
SOME_ROOM, MORE_ROOM = 24, 48  # a list takes doubtful candidates only while it is shorter than these
MOST_LOSSES = 2  # a variable is slid no further once it has lost score at more neighbours than this
LONGEST_KICK = 6  # variables
KICKS_PER_THROW = 4
WEAK_EDGE = 12  # the most that an edge may add to the score, and still be cut by a tuck
NO_LIMIT = 1 << 62

# `allowed` and `parents` are sets of the variable's candidates: those before it, and the best of those.
NODE = np.dtype([("place", "i8"), ("allowed", "i8"), ("parents", "i8"), ("score", "f8")])
STATUS = np.dtype([("random", "i8"), ("head", "i8"), ("tail", "i8"), ("gain", "f8")])


class Walk(NamedTuple):
    order: np.ndarray
    nodes: np.ndarray
    kept: np.ndarray  # the nodes before a kick
    queue: np.ndarray  # a ring of the variables that may have a better place
    queued: np.ndarray
    tucked: np.ndarray  # all false between kicks
    status: np.ndarray  # one record


@helper
def _random(walk: Walk, count: int) -> int:
    status = walk.status[0]
    status.random = status.random * 6364136223846793005 + 1442695040888963407  # Knuth's generator
    return (status.random >> 33 & 0x7FFFFFFF) * count >> 31


@helper
def _wake(walk: Walk, node: int) -> None:
    if not walk.queued[node]:
        status = walk.status[0]
        walk.queued[node] = True
        walk.queue[status.tail % len(walk.queue)] = node
        status.tail += 1


@helper
def _refresh(lists: Lists, walk: Walk, child: int) -> None:
    """Give a variable its best allowed parents, and wake everyone whom a change concerns."""
    node = walk.nodes[child]
    family = lists.families[child, best(lists, child, node.allowed)]
    if family.parents != node.parents:
        variable = lists.variables[child]
        _wake(walk, child)
        for slot in range(variable.count):
            if (family.parents | node.parents) >> slot & 1:
                _wake(walk, variable.candidates[slot])
        walk.status[0].gain += family.score - node.score
        node.parents, node.score = family.parents, family.score


@helper
def _shift(lists: Lists, walk: Walk, moved: int, target: int) -> None:
    """Move a variable to the place `target`, or as near as the required edges let it."""
    nodes, order = walk.nodes, walk.order
    node = nodes[moved]
    step = 1 if target > node.place else -1
    while node.place != target:
        other = order[node.place + step]
        if lists.linked[moved, other]:
            own, theirs = lists.bit[moved, other], lists.bit[other, moved]
            if own & lists.variables[moved].required or theirs & lists.variables[other].required:
                break
            node.allowed ^= own
            nodes[other].allowed ^= theirs
            _refresh(lists, walk, other)
        order[node.place] = other
        nodes[other].place = node.place
        node.place += step
    order[node.place] = moved
    _refresh(lists, walk, moved)


@inlined
def _last_free_place(lists: Lists, order: np.ndarray, moved: int, place: int, step: int) -> int:
    """How far a variable can slide before it passes one that it is linked to."""
    while 0 <= place + step < len(order) and not lists.linked[moved, order[place + step]]:
        place += step
    return place


@inlined
def _best_place(lists: Lists, walk: Walk, moved: int) -> tuple[int, float]:
    """Slide a variable each way, in thought. Returns one of its best places, at random, and the gain there."""
    _refresh(lists, walk, moved)
    nodes, order, families = walk.nodes, walk.order, lists.families
    node = nodes[moved]
    top, ties, target = 0.0, np.int64(0), node.place
    for step in range(-1, 2, 2):
        allowed, parents, own_score, others_gain = node.allowed, node.parents, node.score, 0.0
        place, losses, previous = node.place, 0, 0.0
        while True:
            start = place
            place = _last_free_place(lists, order, moved, place, step)
            gain = others_gain + own_score - node.score
            if gain > top + TOLERANCE:
                top, ties = gain, np.int64(0)
            if gain > top - TOLERANCE:
                width = (place - start) * step + 1
                ties += width
                drawn = _random(walk, ties)
                if drawn < width:
                    target = start + step * drawn
            losses += gain < min(previous, 0.0) - TOLERANCE
            previous = gain
            place += step
            if not 0 <= place < len(order) or losses > MOST_LOSSES:
                break
            other = order[place]
            own, theirs = lists.bit[moved, other], lists.bit[other, moved]
            if own & lists.variables[moved].required or theirs & lists.variables[other].required:
                break
            # Each of the two changes only if it gains a candidate or loses a parent.
            allowed ^= own
            if own & (allowed | parents):
                family = families[moved, best(lists, moved, allowed)]
                parents, own_score = family.parents, family.score
            passed = nodes[other]
            if theirs & (~passed.allowed | passed.parents):
                _refresh(lists, walk, other)
                others_gain += families[other, best(lists, other, passed.allowed ^ theirs)].score - passed.score
    lists.work[0] += 400 + 3 * len(order)
    return target, top


@helper
def _descend(lists: Lists, walk: Walk, held: int, limit: int) -> None:
    """Move each woken variable but `held` to its best place, until none is awake or the work reaches `limit`."""
    status = walk.status[0]
    # Level moves cross plateaus, but they wake others, so they are allowed only on the first round.
    first_round = status.tail
    while status.head < status.tail and lists.work[0] < limit:
        node = walk.queue[status.head % len(walk.queue)]
        status.head += 1
        if node != held:
            target, gain = _best_place(lists, walk, node)
            if gain > 0 or status.head <= first_round:
                _shift(lists, walk, node, target)
        walk.queued[node] = False


@helper
def _admit(lists: Lists, walk: Walk, child: int, parent: int, room: int) -> None:
    """Make `parent` a candidate, if the child has fewer than `room`."""
    variable = lists.variables[child]
    if lists.permitted[child, parent] and not lists.bit[child, parent] and variable.count < room:
        lists.bit[child, parent] = 1 << variable.count
        variable.candidates[variable.count] = parent
        variable.count += 1
        lists.linked[child, parent] = lists.linked[parent, child] = True
        if walk.nodes[parent].place < walk.nodes[child].place:
            walk.nodes[child].allowed |= lists.bit[child, parent]
        _wake(walk, child)


@helper
def _scan(lists: Lists, walk: Walk, child: int, parents: int, floor: float, keep: int) -> None:
    """Try every variable as one more parent. Admit the `keep` best that beat `floor`, and the best earlier one."""
    nodes, count = walk.nodes, np.int64(0)
    for other in range(len(nodes)):
        if lists.permitted[child, other] and not lists.bit[child, other] & parents:
            lists.extras[count] = other
            count += 1
    if count:
        score(lists, child, parents, count, floor)
    for rank in range(keep + 1):
        top, value = -1, floor + TOLERANCE
        for k in range(count):
            if lists.scores[k] > value and (rank < keep or nodes[lists.extras[k]].place < nodes[child].place):
                top, value = k, lists.scores[k]
        if top < 0:
            break
        other = lists.extras[top]
        lists.scores[top] = -np.inf
        # The last places are saved for parents that help as the ordering stands: a hub has many other suitors.
        usable = nodes[other].place < nodes[child].place
        _admit(lists, walk, child, other, MOST_PARENTS if usable else MORE_ROOM)
        _admit(lists, walk, other, child, np.int64(SOME_ROOM))
        if lists.bit[child, other]:
            record(lists, child, parents | lists.bit[child, other], value)
            _wake(walk, child)


@inlined
def _turn(lists: Lists, walk: Walk, child: int, parents: int, parent: int) -> None:
    """Let a parent try the child's role, given the rest of the family, which may help only all together."""
    variable, turned = lists.variables[child], lists.variables[parent].required
    for slot in range(variable.count):
        if parents >> slot & 1:
            other = variable.candidates[slot]
            # A triangle is the mark that an edge the wrong way round leaves, so there even a hub makes room.
            is_triangle = lists.bit[other, parent] & walk.nodes[other].parents
            room = MOST_PARENTS if is_triangle else MORE_ROOM
            _admit(lists, walk, parent, other, room)
            _admit(lists, walk, parent, child, room)
            turned |= lists.bit[parent, other] | lists.bit[parent, child]
    if lists.variables[parent].known:
        consider(lists, parent, turned)
        consider(lists, parent, turned | walk.nodes[parent].parents)
        _wake(walk, parent)


@inlined
def _widen(lists: Lists, walk: Walk, child: int) -> None:
    """Look among all the variables for candidates that would improve the child's present parents."""
    variable, node = lists.variables[child], walk.nodes[child]
    if variable.known == 0:
        lists.extras[0] = len(walk.order)
        score(lists, child, variable.required, np.int64(1), -np.inf)
        record(lists, child, variable.required, lists.scores[0])
        variable.base = lists.scores[0]
        node.parents, node.score = variable.required, variable.base
    place = best(lists, child, node.allowed if variable.known > 1 else variable.required)
    family = lists.families[child, place]
    parents, floor, scanned = family.parents, family.score, family.scanned
    family.scanned = True
    if variable.known > CAPACITY * 3 // 4:
        forget(lists, child, parents)
    if scanned:
        return
    _scan(lists, walk, child, parents, floor, FIRST_CANDIDATES if parents == variable.required else MORE_CANDIDATES)
    for slot in range(variable.count):
        if (parents & ~variable.required) >> slot & 1:
            if parents ^ 1 << slot != variable.required:
                _scan(lists, walk, child, parents ^ 1 << slot, floor, np.int64(SWAP_CANDIDATES))
            # The best parents without this one may be a step from better ones, where two do the work of one.
            for _ in range(3):
                spare = lists.families[child, best(lists, child, node.allowed & ~(1 << slot))]
                if not spare.tested:
                    spare.tested = True
                    _scan(lists, walk, child, spare.parents, spare.score, np.int64(0))
            _turn(lists, walk, child, parents, variable.candidates[slot])


@inlined
def _neighbour(lists: Lists, walk: Walk, node: int) -> int:
    """A random parent or child, as they were before the kick."""
    chosen, count = node, np.int64(0)
    for other in range(len(walk.order)):
        if lists.linked[node, other] and (
            lists.bit[node, other] & walk.kept[node].parents or lists.bit[other, node] & walk.kept[other].parents
        ):
            count += 1
            if _random(walk, count) == 0:
                chosen = other
    return chosen


@inlined
def _tuck(lists: Lists, walk: Walk, centre: int, wanted: int) -> None:
    """Bring these candidates before the centre, with their ancestors, so that the rest of the graph stays as it is.

    A weak edge is not followed: a chance one far away would make the centre give up a child that it needs.
    """
    nodes, order, tucked, start = walk.nodes, walk.order, walk.tucked, walk.nodes[centre].place
    weak = _random(walk, np.int64(WEAK_EDGE))
    for place in range(len(order) - 1, start, -1):
        member = order[place]
        tucked[member] |= lists.bit[centre, member] & wanted != 0
        node, variable = nodes[member], lists.variables[member]
        for slot in range(variable.count if tucked[member] else 0):
            parent = variable.candidates[slot]
            if node.parents >> slot & 1 and nodes[parent].place > start:
                tucked[parent] |= variable.required >> slot & 1 != 0 or (
                    node.score - lists.families[member, best(lists, member, node.allowed ^ 1 << slot)].score > weak
                )
    for place in range(start + 1, len(order)):
        if tucked[order[place]]:
            tucked[order[place]] = False
            _shift(lists, walk, order[place], nodes[centre].place)


@inlined
def _throw(lists: Lists, walk: Walk, centre: int) -> None:
    """Move a variable and a star or path of its neighbours to one end, or anywhere."""
    size, moved, dice = len(walk.order), centre, _random(walk, np.int64(16 * LONGEST_KICK))
    to_the_back, along_a_path, scattered = dice & 1, dice & 2, dice & 12 == 0
    for _ in range(1 + dice // 16):
        _shift(lists, walk, moved, _random(walk, size) if scattered else to_the_back * (size - 1))
        moved = _neighbour(lists, walk, moved if along_a_path else centre)


@inlined
def _kick(lists: Lists, walk: Walk, centre: int) -> None:
    """Give a variable better parents than the ordering allows, or throw it; descend; undo it all if that is worse."""
    status, size = walk.status[0], len(walk.order)
    for node in range(size):
        walk.kept[node] = walk.nodes[node]
    before, better = status.gain, best(lists, centre, walk.nodes[centre].allowed)
    if better and _random(walk, np.int64(KICKS_PER_THROW)):
        _tuck(lists, walk, centre, lists.families[centre, _random(walk, better)].parents)
    else:
        _throw(lists, walk, centre)
    _descend(lists, walk, centre, np.int64(NO_LIMIT))  # held at first, or it would only jump back
    _wake(walk, centre)
    _descend(lists, walk, np.int64(-1), np.int64(NO_LIMIT))
    if status.gain < before - TOLERANCE:
        status.gain = before
        for node in range(size):
            walk.nodes[node] = walk.kept[node]
            walk.order[walk.kept[node].place] = node


@kernel
def sweep(lists: Lists, walk: Walk, nodes: np.ndarray, kick: bool, limit: int) -> int:
    """Kick or widen each of `nodes`, then descend, until the work reaches `limit`. Returns how many were done."""
    for done in range(len(nodes)):
        if lists.work[0] >= limit:
            return done
        if kick:
            _kick(lists, walk, nodes[done])
        else:
            _widen(lists, walk, nodes[done])
    _descend(lists, walk, np.int64(-1), limit)
    return len(nodes)
