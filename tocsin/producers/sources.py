"""Finding and parsing an application's Python files."""

import ast
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from tocsin.schemas.errors import TocsinError

MAX_FILE_BYTES = 16 * 1024 * 1024
_SKIPPED_FOLDERS = {"test", "tests", "__pycache__", "node_modules", "site-packages"}
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py", "conftest.py")

ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.NamedExpr)
_BINDERS = {
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal),
    *(ast.Import, ast.ImportFrom, ast.Name, ast.Attribute),
}
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Problem(NamedTuple):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class Imported(NamedTuple):
    """`level` counts the leading dots of a relative import."""

    module: str
    level: int = 0
    member: str | None = None


class Scope:
    """A module, class or function, with everything that each of its names is ever bound to."""

    def __init__(self, source: "Source", node: ast.AST, parent: "Scope | None", name: str) -> None:
        self.source = source
        self.node = node
        self.parent = parent
        self.name = name
        self.bindings: dict[str, list[ast.AST | Imported]] = defaultdict(list)
        self.star_imports: list[Imported] = []
        # The scope that owns each name which is declared global or nonlocal here.
        self.owners: dict[str, Scope] = {}

    @property
    def key(self) -> str:
        """The scope's name in the inventory."""
        return f"{self.source.file}:{self.name}"

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    def bind(self, name: str, value: ast.AST | Imported) -> None:
        self.owners.get(name, self).bindings[name].append(value)


class Source:
    def __init__(self, file: str, path: Path, tree: ast.Module) -> None:
        self.file = file
        self.path = path
        self.top = Scope(self, tree, None, "<module>")
        self.opened_by: dict[ast.AST, Scope] = {tree: self.top}
        self.scope_of: dict[ast.AST, Scope] = {}
        self.parent_of: dict[ast.AST, ast.AST] = {}
        # The names that are stored as attributes, as in `self.library = tocsin`.
        self.attributes: dict[str, list[ast.Name]] = defaultdict(list)
        # Walk the tree without recursion, because generated code nests deeply.
        waiting: list[tuple[ast.AST, Scope]] = [(tree, self.top)]
        while waiting:
            node, scope = waiting.pop()
            self.scope_of[node] = scope
            inner = self._note(node, scope) if type(node) in _BINDERS else scope
            body = set(getattr(node, "body", ())) if inner is not scope else ()
            for child in reversed(list(ast.iter_child_nodes(node))):
                if not isinstance(child, ast.expr_context):
                    self.parent_of[child] = node
                    waiting.append((child, inner if child in body else scope))

    def _note(self, node: ast.AST, scope: Scope) -> Scope:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                scope.bind(node.name, node)
                name = node.name if scope is self.top else f"{scope.name}.{node.name}"
                inner = self.opened_by[node] = Scope(self, node, scope, name)
                if not isinstance(node, ast.ClassDef):
                    for parameter in ast.iter_child_nodes(node.args):
                        if isinstance(parameter, ast.arg):
                            inner.bind(parameter.arg, parameter)
                return inner
            case ast.Global():
                scope.owners.update(dict.fromkeys(node.names, self.top))
            case ast.Nonlocal() if scope.parent:
                scope.owners.update(dict.fromkeys(node.names, scope.parent))
            case ast.Import():
                for alias in node.names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    scope.bind(alias.asname or module, Imported(module))
            case ast.ImportFrom():
                for alias in node.names:
                    origin = Imported(node.module or "", node.level)
                    if alias.name == "*":
                        scope.star_imports.append(origin)
                    else:
                        scope.bind(alias.asname or alias.name, origin._replace(member=alias.name))
            case ast.Name(ctx=ast.Store()):
                parent = self.parent_of[node]
                value = parent.value if isinstance(parent, ASSIGNMENTS) else node
                if value is not None:
                    scope.bind(node.id, value)
            case ast.Attribute(ctx=ast.Store()):
                parent = self.parent_of[node]
                if isinstance(parent, ASSIGNMENTS) and isinstance(parent.value, ast.Name):
                    self.attributes[node.attr].append(parent.value)
        return scope


def python_files(paths: Iterable[Path], root: Path) -> Iterator[Path]:
    """The application's files under `paths`: no tests, and no installed packages."""
    for path in paths:
        if not path.exists():
            raise TocsinError(f"{path}: there is no such file or folder")
        if _SKIPPED_FOLDERS.intersection(Path(os.path.relpath(path, root)).parts):
            continue
        if path.is_file() and _is_source(path.name):
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if _is_own(Path(folder, name)))
            yield from (Path(folder, name) for name in sorted(names) if _is_source(name))


def parse(path: Path, file: str) -> Source | Problem:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            return Problem(file, 1, f"cannot be checked: it is over {MAX_FILE_BYTES >> 20} MiB")
        with warnings.catch_warnings(action="ignore"):
            return Source(file, path, ast.parse(path.read_bytes(), file))
    except SyntaxError as error:
        return Problem(file, error.lineno or 1, f"cannot be checked: {error.msg}")
    except OSError as error:
        return Problem(file, 1, f"cannot be checked: {error.strerror}")
    except (ValueError, RecursionError, MemoryError) as error:
        return Problem(file, 1, f"cannot be checked: {error or 'it is nested too deeply'}")


def _is_source(name: str) -> bool:
    return name.endswith(".py") and not any(fnmatch(name, pattern) for pattern in _TEST_FILES)


def _is_own(folder: Path) -> bool:
    skipped = folder.name in _SKIPPED_FOLDERS or folder.name.startswith(".")
    return not skipped and not (folder / "pyvenv.cfg").exists()
