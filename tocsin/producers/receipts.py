"""Whether the receipt that a call returns is discarded, returned or kept."""

import ast
from enum import Enum

from tocsin.producers.sources import ASSIGNMENTS, Source

# These nodes pass on the value inside them, alone or in a collection.
_WRAPPERS = (ast.Await, ast.IfExp, ast.BoolOp, ast.ListComp, ast.List, ast.Tuple)


class Fate(Enum):
    DISCARDED = 0
    RETURNED = 1
    KEPT = 2


def fate_of(value: ast.AST, source: Source, followed: frozenset[str] = frozenset()) -> Fate:
    parent = source.parent_of[value]
    while isinstance(parent, _WRAPPERS):
        value, parent = parent, source.parent_of[parent]
    if isinstance(parent, ast.Return):
        return Fate.RETURNED
    if isinstance(parent, ast.Attribute):
        return Fate.DISCARDED if parent.attr in ("ids", "appended") else Fate.KEPT
    if isinstance(parent, ast.Expr | ast.Assert | ast.If | ast.Compare | ast.UnaryOp):
        return Fate.DISCARDED
    if not isinstance(parent, ASSIGNMENTS):
        return Fate.KEPT
    targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    scope = source.scope_of[parent]
    if len(names) < len(targets) or names & scope.owners.keys():
        return Fate.KEPT
    wanted = names - followed - {"_"}
    fates = [
        fate_of(node, source, followed | names)
        for node in ast.walk(scope.node)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in wanted
    ]
    if isinstance(parent, ast.NamedExpr):
        fates.append(fate_of(parent, source, followed))
    return max(fates, key=lambda fate: fate.value, default=Fate.DISCARDED)
