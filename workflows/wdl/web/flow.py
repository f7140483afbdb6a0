"""Which of a run's calls and sections wait for which, with the declarations between them left out."""

from graphlib import TopologicalSorter

from workflows.wdl.graph.outline import CALL, WORKFLOW, Node


class Flow:
    def __init__(self, top: Node) -> None:
        nodes = list(top.walk())[1:]
        # The calls and the nodes that contain one, in the order of the file.
        self.shown = [node for node in nodes if any(each.kind == CALL for each in node.walk())]
        shown, self._named = set(self.shown), {(_workflow_of(node), node.name): node for node in nodes}
        givers = {node: self._givers(node, shown) for node in nodes}
        found: dict[Node, dict[Node, None]] = {}
        for node in TopologicalSorter(givers).static_order():
            found[node] = {up: None for giver in givers[node] for up in ([giver] if giver in shown else found[giver])}
        # For each shown node, the shown nodes whose results it needs.
        self.upstream = {node: list(found[node]) for node in self.shown}

    def downstream(self, node: Node) -> list[Node]:
        return [each for each in self.shown if node in self.upstream[each]]

    def _givers(self, node: Node, shown: set[Node]) -> list[Node]:
        """Return the nodes whose values this one needs. An arrow for a scatter's variable goes to the whole scatter."""
        workflow = _workflow_of(node)
        named = (self._named.get((workflow, name.partition(".")[0])) for name in node.needs)
        givers = [each for each in named if each and each is not node]
        if node.parent and node.parent is not workflow and node.parent not in shown:
            givers.append(node.parent)
        return givers


def _workflow_of(node: Node) -> Node:
    assert node.parent
    return node.parent if node.parent.kind == WORKFLOW else _workflow_of(node.parent)


def enclosing(node: Node) -> list[Node]:
    """Return the sections and sub-workflows around the node, the outermost first."""
    return [*enclosing(node.parent), node.parent] if node.parent and node.parent.parent else []
