"""What an expression may stand for, followed through imports, aliases and `partial`."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tocsin.producers.sources import Imported, Scope, Source

_MAX_STEPS = 64


@dataclass(frozen=True)
class Outside:
    """Something in a library, such as `tocsin.append`."""

    dotted: str


@dataclass(frozen=True)
class Module:
    """One of the application's modules or packages: its path without `.py`."""

    path: Path


@dataclass(frozen=True)
class Partial:
    function: "Value"
    call: ast.Call
    source: Source


@dataclass(frozen=True)
class Parameter:
    function: Scope
    name: str
    # For a keyword that is passed through `**options`: its default in the function that receives
    # it.
    default: str | None = None


# A `Scope` is a function or class of the application; a `str` is a constant.
Value = Outside | Module | Partial | Parameter | Scope | str


class Names:
    """Resolves expressions to values.

    Control flow is ignored, so a name may stand for anything that is ever assigned to it in its
    scope.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources: dict[Path, Source] = {}
        self._known: set[Path] = set()
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._following: set[tuple[Scope, str]] = set()
        self._settled: dict[tuple[Scope, str], set[Value]] = {}
        self._cuts = 0
        for source in sources:
            path = source.path.with_suffix("")
            path = path.parent if path.name == "__init__" else path
            self._sources[path] = source
            self._known.update([path, *path.parents])
        for path in self._known:
            # Any folder that is not itself a package may be on the import path.
            if not (path.parent / "__init__.py").exists():
                self._by_name[path.name].append(path)

    def values(self, node: ast.AST, source: Source) -> set[Value]:
        match node:
            case ast.Constant(value=str() as text):
                return {text}
            case ast.Name(ctx=ast.Load()):
                return self._visible(source.scope_of[node], node.id)
            case ast.Attribute():
                found = self._members(self.values(node.value, source), node.attr)
                for stored in source.attributes.get(node.attr, ()):
                    found |= self.values(stored, source) & {Outside("tocsin")}
                return found
            case ast.NamedExpr():
                return self.values(node.value, source)
            case ast.IfExp():
                return self.values(node.body, source) | self.values(node.orelse, source)
            case ast.BoolOp():
                return {value for each in node.values for value in self.values(each, source)}
            case ast.Call(args=[_, *_]):
                return self._result(node, source)
        return set()

    def _result(self, call: ast.Call, source: Source) -> set[Value]:
        # Skip chains such as query.filter(a).filter(b). They never lead to Tocsin, and can be very
        # long.
        if isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Call):
            return set()
        called = self.values(call.func, source)
        if Outside("functools.partial") in called:
            return {Partial(each, call, source) for each in self.values(call.args[0], source)}
        if Outside("builtins.getattr") in called and len(call.args) > 1:
            owners = self.values(call.args[0], source)
            names = self._texts(call.args[1], source)
            return {value for name in names for value in self._members(owners, name)}
        if called & {Outside("importlib.import_module"), Outside("builtins.__import__")}:
            names = self._texts(call.args[0], source)
            return {value for name in names for value in self._import(Imported(name), source)}
        return set()

    def _texts(self, node: ast.AST, source: Source) -> list[str]:
        return [value for value in self.values(node, source) if isinstance(value, str)]

    def _visible(self, start: Scope, name: str) -> set[Value]:
        scope = start
        while scope.parent is not None:
            if name in scope.bindings and (scope is start or not scope.is_class):
                return self._bound(scope, name)
            scope = scope.parent
        builtin = set() if name in scope.bindings else {Outside(f"builtins.{name}")}
        return self._bound(scope, name) | builtin

    def _bound(self, scope: Scope, name: str) -> set[Value]:
        key = (scope, name)
        if key in self._settled:
            return self._settled[key]
        if key in self._following or len(self._following) > _MAX_STEPS:
            self._cuts += 1
            return set()
        cuts, found = self._cuts, set[Value]()
        self._following.add(key)
        try:
            for binding in scope.bindings.get(name, ()):
                found |= self._binding(binding, scope)
            for origin in scope.star_imports:
                found |= self._members(self._import(origin, scope.source), name)
        finally:
            self._following.remove(key)
        # Do not cache a result from inside a cycle. It may lack values that the cycle's start has
        # yet to find.
        if cuts == self._cuts or not self._following:
            self._settled[key] = found
        return found

    def _binding(self, binding: ast.AST | Imported, scope: Scope) -> set[Value]:
        if isinstance(binding, Imported):
            modules = self._import(binding, scope.source)
            return self._members(modules, binding.member) if binding.member else modules
        if isinstance(binding, ast.arg):
            return {Parameter(scope, binding.arg)}
        if binding in scope.source.opened_by:
            return {scope.source.opened_by[binding]}
        return self.values(binding, scope.source)

    def _import(self, imported: Imported, source: Source) -> set[Value]:
        parts = imported.module.split(".") if imported.module else []
        if imported.level:
            parents = source.path.parents
            return {Module(parents[min(imported.level, len(parents)) - 1].joinpath(*parts))}
        if not parts or parts[0] == "tocsin":
            return {Outside(imported.module)}
        paths = [root.joinpath(*parts[1:]) for root in self._by_name.get(parts[0], ())]
        beside = source.path.parent.joinpath(*parts)  # a script can import the files beside it
        own = {Module(path) for path in (*paths, beside) if path in self._known}
        return {Outside(imported.module), *own}

    def _members(self, owners: set[Value], name: str) -> set[Value]:
        found: set[Value] = set()
        for owner in owners:
            if isinstance(owner, Outside):
                found.add(Outside(f"{owner.dotted}.{name}"))
            elif isinstance(owner, Scope) and owner.is_class:
                found |= self._bound(owner, name)
            elif isinstance(owner, Module):
                if owner.path in self._sources:
                    found |= self._bound(self._sources[owner.path].top, name)
                if owner.path / name in self._known:
                    found.add(Module(owner.path / name))
        return found
