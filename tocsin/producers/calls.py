"""Finding every place in the source that appends, or that writes to the log some other way."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tocsin.producers.names import Module, Names, Outside, Parameter, Partial, Value
from tocsin.producers.receipts import Fate, fate_of
from tocsin.producers.sources import Function, Problem, Scope, Source
from tocsin.schemas.events import CATALOGUE

_APPENDS = {
    Outside(f"{module}.{name}")
    for module in ("tocsin", "tocsin.connectors.postgres.outbox")
    for name in ("append", "append_async", "append_many", "append_many_async")
}
_RAW_APPEND = Outside("tocsin.connectors.postgres.log.append_raw")
_EVENT_CLASSES = {
    Outside(f"{module}.{model.__name__}"): name
    for module in ("tocsin.events", "tocsin.schemas.events")
    for name, model in CATALOGUE.items()
}
_SCHEMA = r'"?tocsin"?\s*\.\s*"?'
_TABLE = rf'{_SCHEMA}(?:events|pending|positions|producers|log)\b"?'
_SQL_WRITE = re.compile(
    rf"\b(?:(?:insert|merge)\s+into|delete\s+from|truncate(?:\s+table)?|update)\s+(?:only\s+)?{_TABLE}"
    rf"|\bcopy\s+{_TABLE}\s*(?:\([^)]*\)\s*)?from\b",
    re.IGNORECASE,
)
_SQL_QUERY = re.compile(r"\b(?:select|perform)\b", re.IGNORECASE)
_SQL_APPEND = re.compile(rf'\b{_SCHEMA}append"?\s*\(', re.IGNORECASE)
_SQL_TOKEN = re.compile(r"'(?:[^']|'')*'|[(),]")
_SQL_PRODUCER = re.compile(r"\s*(?:producer\s*(?:=>|:=)\s*)?'([^']*)'\s*", re.IGNORECASE)
_DIRECT_WRITE = "writes to Tocsin's tables directly: use tocsin.append"


@dataclass(frozen=True)
class Call:
    """One append by one function. `producer` is a `Parameter` if a wrapper passes it through."""

    caller: Scope
    line: int
    # The node of the call or reference, and the append's index if it is inside an SQL text.
    location: tuple[ast.AST, int]
    producer: str | Parameter | None
    fate: Fate
    # Where the receipt is last seen, as (file, line).
    fate_at: tuple[str, int]
    event_types: frozenset[str] = frozenset()
    # Whether the append is in SQL. A query parameter may then hold the producer, which only the
    # database can check.
    in_sql: bool = False


@dataclass(frozen=True)
class _Use:
    source: Source
    node: ast.expr
    # The calls that supply arguments: the call itself, and then each `partial` that bound some
    # earlier.
    givers: tuple[tuple[ast.Call, Source], ...]
    is_called: bool


class Calls:
    def __init__(self, sources: Collection[Source], wrappers: Collection[str]) -> None:
        self.problems: list[Problem] = []
        self._names = Names(sources)
        self._wrappers = wrappers
        self._direct: list[Call] = []
        self._wrapper_uses: dict[str, list[tuple[Scope, _Use]]] = defaultdict(list)
        # Wrappers that are methods are matched by name, because an object's class is not known.
        self._methods: dict[str, set[Value]] = defaultdict(set)
        for source in sources:
            for scope in source.opened_by.values():
                if scope.key in wrappers and scope.parent and scope.parent.is_class:
                    self._methods[scope.name.rpartition(".")[2]].add(scope)
        for source in sources:
            try:
                self._scan(source)
            except RecursionError:
                message = "cannot be checked: it is nested too deeply"
                self.problems.append(Problem(source.file, 1, message))

    def all(self) -> set[Call]:
        """Direct appends, and for each one inside a wrapper, every call of that wrapper."""
        found = set(self._direct)
        waiting = list(found)
        while waiting:
            inner = waiting.pop()
            for wrapper, use in self._wrapper_uses.get(inner.caller.key, ()):
                fresh = set(self._through(wrapper, inner, use)) - found
                found |= fresh
                waiting += fresh
        return found

    def _scan(self, source: Source) -> None:
        for node in source.scope_of:
            if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp):
                self._scan_text(node, source)
            elif isinstance(node, ast.Name | ast.Attribute | ast.Call):
                self._scan_reference(node, source)

    def _scan_reference(self, node: ast.expr, source: Source) -> None:
        values = self._names.values(node, source)
        if isinstance(node, ast.Attribute) and node.attr in self._methods:
            owners = self._names.values(node.value, source)
            if not any(isinstance(owner, Module | Outside) for owner in owners):
                values = values | self._methods[node.attr]
        for value in values:
            partials = []
            while isinstance(value, Partial):
                partials.append((value.call, value.source))
                value = value.function
            is_wrapper = isinstance(value, Scope) and value.key in self._wrappers
            if not (is_wrapper or value in _APPENDS or value == _RAW_APPEND):
                continue
            if (use := self._use(node, source, partials)) is None:
                continue
            if isinstance(value, Scope):
                self._wrapper_uses[value.key].append((value, use))
            elif value == _RAW_APPEND:
                self.problems.append(Problem(source.file, node.lineno, _DIRECT_WRITE))
            else:
                self._direct += self._calls(use, self._argument(use, "producer"))

    def _use(
        self, node: ast.expr, source: Source, partials: list[tuple[ast.Call, Source]]
    ) -> _Use | None:
        """How the reference is used.

        None if it only makes an alias, whose own uses are found instead.
        """
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return None
        outer: ast.AST = node
        while isinstance(parent := source.parent_of[outer], ast.IfExp | ast.BoolOp | ast.NamedExpr):
            outer = parent
        if isinstance(parent, ast.Assign | ast.AnnAssign) and not source.scope_of[node].is_class:
            targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            if all(isinstance(target, ast.Name) for target in targets):
                return None
        if not isinstance(parent, ast.Call):
            return _Use(source, node, tuple(partials), is_called=False)
        if parent.func is outer:
            return _Use(source, parent, ((parent, source), *partials), is_called=True)
        if parent.args[:1] == [outer] and self._names.values(parent, source):
            return None
        # The function is passed as an argument, as in to_thread(append, ..., producer=...) or
        # sync_to_async(append)(...).
        above = source.parent_of[parent]
        call = above if isinstance(above, ast.Call) and above.func is parent else parent
        return _Use(source, call, ((call, source), *partials), is_called=False)

    def _argument(
        self, use: _Use, name: str, index: int | None = None, otherwise: str | None = None
    ) -> set[Value]:
        """The values that may be passed for a parameter. Empty if the source does not show them."""
        for call, source in use.givers:
            for keyword in call.keywords:
                if keyword.arg == name:
                    return self._names.values(keyword.value, source)
        positional = [(arg, source) for call, source in use.givers[:0:-1] for arg in call.args[1:]]
        if use.is_called:
            positional += [(arg, use.source) for arg in use.givers[0][0].args]
        if index is not None and 0 <= index < len(positional):
            return self._names.values(*positional[index])
        for call, source in use.givers:
            for keyword in call.keywords:
                if keyword.arg is None:  # **options
                    options = self._names.values(keyword.value, source)
                    own = [option for option in options if isinstance(option, Parameter)]
                    return {Parameter(each.function, name, otherwise) for each in own}
        return set() if otherwise is None else {otherwise}

    def _calls(self, use: _Use, producers: set[Value]) -> list[Call]:
        source, node = use.source, use.node
        readable: list[str | Parameter | None] = [
            each for each in producers if isinstance(each, str | Parameter)
        ]
        fate = fate_of(node, source) if use.givers and use.givers[0][0] is node else Fate.KEPT
        at, types = (source.file, node.lineno), frozenset(self._event_types(use))
        return [
            Call(source.scope_of[node], node.lineno, (node, 0), producer, fate, at, types)
            for producer in readable or [None]
        ]

    def _through(self, wrapper: Scope, inner: Call, use: _Use) -> Iterator[Call]:
        producers: set[Value] = set() if inner.producer is None else {inner.producer}
        if isinstance(inner.producer, Parameter) and isinstance(wrapper.node, Function):
            index, default = _parameter(wrapper, wrapper.node.args, inner.producer.name)
            defaults = self._names.values(default, wrapper.source) if default else set()
            texts = (each for each in defaults if isinstance(each, str))
            otherwise = min(texts, default=inner.producer.default)
            producers = self._argument(use, inner.producer.name, index, otherwise)
        for call in self._calls(use, producers):
            if inner.fate is not Fate.RETURNED:
                call = replace(call, fate_at=inner.fate_at, fate=inner.fate)
            yield replace(
                call, event_types=call.event_types | inner.event_types, in_sql=inner.in_sql
            )

    def _event_types(self, use: _Use) -> Iterator[str]:
        """The event types that are written out in a call's arguments."""
        call = use.node
        if not isinstance(call, ast.Call):
            return
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            for node in argument.elts if isinstance(argument, ast.List) else [argument]:
                if isinstance(node, ast.Call):
                    classes = self._names.values(node.func, use.source)
                    yield from (name for each, name in _EVENT_CLASSES.items() if each in classes)
                elif isinstance(node, ast.Dict):
                    for key, value in zip(node.keys, node.values, strict=True):
                        if isinstance(key, ast.Constant) and key.value == "type":
                            names = self._names.values(value, use.source)
                            yield from (n for n in names if isinstance(n, str) and n in CATALOGUE)

    def _scan_text(self, node: ast.expr, source: Source) -> None:
        parent = source.parent_of[node]
        if isinstance(parent, ast.Expr | ast.JoinedStr | ast.BinOp):
            return  # a docstring, or part of a longer text
        text = self._text(node, source)
        if _SQL_WRITE.search(text):
            self.problems.append(Problem(source.file, node.lineno, _DIRECT_WRITE))
        if query := _SQL_QUERY.search(text):
            scope, at = source.scope_of[node], (source.file, node.lineno)
            for n, found in enumerate(_SQL_APPEND.finditer(text, query.end())):
                producer = _sql_producer(text, found.end())
                call = Call(scope, node.lineno, (node, n), producer, Fate.KEPT, at, in_sql=True)
                self._direct.append(call)

    def _text(self, whole: ast.expr, source: Source) -> str:
        """The text of a string expression, with known constants filled in and `?` for the rest."""
        pieces, waiting = [], [whole]
        while waiting:
            match waiting.pop():
                case ast.JoinedStr(values=parts):
                    waiting += reversed(parts)
                case ast.FormattedValue(value=value):
                    waiting.append(value)
                case ast.BinOp(left=left, right=right):
                    waiting += [right, left]
                case ast.Constant(value=bytes() as data):
                    pieces.append(data.decode(errors="replace"))
                case node:
                    texts = (v for v in self._names.values(node, source) if isinstance(v, str))
                    pieces.append(min(texts, default="?"))
        return "".join(pieces)


def _parameter(
    function: Scope, signature: ast.arguments, name: str
) -> tuple[int | None, ast.expr | None]:
    """A parameter's index among a caller's positional arguments, and its default."""
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    defaults: dict[str, ast.expr | None] = {}
    defaults.update(zip(reversed(names), reversed(signature.defaults), strict=False))
    defaults.update(zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True))
    if function.parent and function.parent.is_class and names[:1] in (["self"], ["cls"]):
        del names[0]
    return names.index(name) if name in names else None, defaults.get(name)


def _sql_producer(text: str, start: int) -> str | None:
    """The literal second argument of the SQL call whose arguments begin at `start`."""
    depth, comma = 0, None
    for token in _SQL_TOKEN.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == "," and depth == 0:
            comma = token.end()
        elif depth < 0:
            found = _SQL_PRODUCER.fullmatch(text, comma, token.start()) if comma else None
            return found[1] if found else None
    return None
