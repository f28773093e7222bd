"""Group things: equal rows, and the vertices that edges connect."""

import numpy as np


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row of a matrix, and for every row its number among them."""
    if not rows.shape[1]:
        return np.zeros(min(len(rows), 1), np.intp), np.zeros(len(rows), np.intp)
    rows = np.packbits(rows, 1) if rows.dtype == bool else rows
    keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def members(groups: np.ndarray) -> list[np.ndarray]:
    """The places of the items in each group, given each item's group."""
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def components(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each vertex's connected component in a graph with these edges, numbered in the order of their first vertices.

    SciPy has this too, but importing it takes as long as ten small fits.
    """
    leader = np.arange(count)
    while not np.array_equal(one := leader[left], other := leader[right]):
        np.minimum.at(leader, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(leader[leader], leader):
            leader = leader[leader]
    return (np.cumsum(leader == np.arange(count)) - 1)[leader]
