"""Follow named axes backwards from some values to their sources, and rebuild the values with those axes resized."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from platelet.ir.axes import carried_axes, resized
from platelet.ir.graph import Node, Shape, postorder

Along = frozenset[tuple[int, str]]  # some axes of a value, counted from the right, each with its name
WHOLE: Along = frozenset()


class Use(NamedTuple):
    """A value whose cells are wanted member by member along some axes, or else whole."""

    node: Node
    along: Along = WHOLE

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        shape = list(self.node.shape)
        for axis, name in self.along:
            shape[axis] = sizes[name]
        return tuple(shape)


def sources(use: Use) -> list[Use] | None:
    """The uses of its inputs that it comes to. None for a leaf, or where a member needs more than its own slice."""
    node, along = use
    if node.origin is not None and along:
        return [Use(node.origin, along)]
    if not node.inputs:
        return None
    if not along:
        return [Use(source) for source in node.inputs]
    names = dict(along)
    uses, reached = [], set[int]()
    for source, carried in zip(node.inputs, carried_axes(node), strict=True):
        uses.append(Use(source, frozenset((old, names[new]) for old, new in carried.items() if new in names)))
        reached.update(carried.values())
    return uses if node.op == "expand" or reached >= names.keys() else None


def is_uniform(use: Use) -> bool:
    """Whether it is a constant that was made by repeating one slice. One that only happens to repeat is not."""
    value = use.node.constant
    if value is None or use.node.origin is not None:
        return False
    return all(value.shape[axis] == 1 or not value.stride(axis) for axis, _ in use.along)


def repeated(use: Use, shape: Shape) -> Node:
    """A uniform constant in another shape."""
    value = use.node.constant
    assert value is not None
    for axis, _ in use.along:
        value = value.narrow(axis, 0, 1)
    return Node("constant", shape, value.dtype, constant=value.expand(shape))


def rebuild(
    roots: Iterable[Use],
    sizes: Mapping[str, int],
    replacement: Callable[[Use], Node | None],
    sources: Callable[[Use], list[Use] | None] = sources,
) -> dict[Use, Node]:
    """Each use with its axes at these sizes. `replacement` is asked first, and must answer where there is no source."""
    done: dict[Use, Node] = {}
    inputs: dict[Use, list[Use]] = {}

    def visit(use: Use) -> list[Use]:
        if use.along and is_uniform(use):
            done[use] = repeated(use, use.shape(sizes))
        elif (node := replacement(use)) is not None:
            done[use] = node
        else:
            inputs[use] = sources(use) or []
        return inputs.get(use, [])

    for use in postorder(roots, visit):
        if use in inputs:
            node, parts = use.node, [done[source] for source in inputs[use]]
            if node.constant is not None and parts:
                done[use] = parts[0]
            elif use.along:
                done[use] = resized(node, parts, use.shape(sizes))
            else:
                done[use] = node if parts == list(node.inputs) else node.with_inputs(parts)
    return done
