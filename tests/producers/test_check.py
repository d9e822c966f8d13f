import shlex
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from typer.testing import CliRunner

from tocsin.cli.app import app
from tocsin.schemas.errors import TocsinError

ROOT = Path(__file__).parents[2]
POST = 'import tocsin\ndef post(c, e):\n    tocsin.append(c, e, producer="chat")\n'


def inventory(callers='"app/chat.py:post" = 1', owner="store", wrappers=(), extra=""):
    return (
        f"wrappers = {list(wrappers)}\n[producers.chat]\n"
        f'events = ["message.created"]\nowner = "{owner}"\ncallers = {{ {callers} }}\n{extra}'
    )


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Run the command on some files, and return the lines that name a problem."""
    monkeypatch.chdir(tmp_path)

    def run(files, declared=None, arguments=(".",)):
        for name, text in {"producers.toml": declared or inventory(), **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(dedent(text))
        result = CliRunner().invoke(app, ["producers", "check", *arguments], catch_exceptions=False)
        run.output = result.output
        problems = [line for line in result.output.splitlines() if line.split(" ")[0][-1:] == ":"]
        assert result.exit_code == (1 if problems else 0), result.output
        return problems

    return run


SPELLINGS = [
    ("import tocsin", "tocsin.append(c, e, producer='chat')"),
    ("import tocsin as t", "t.append_many(c, e, producer='chat')"),
    ("import tocsin.events", "tocsin.append_async(c, e, producer='chat')"),
    ("from tocsin import append", "append(c, e, producer='chat')"),
    ("from tocsin import append_many_async as add", "add(c, e, producer='chat')"),
    ("from tocsin import *", "append(c, e, producer='chat')"),
    ("from tocsin.connectors.postgres import outbox", "outbox.append(c, e, producer='chat')"),
    ("", "from tocsin import append as a; a(c, e, producer='chat')"),
    ("import tocsin; a = tocsin.append; b: object = a", "b(c, e, producer='chat')"),
    ("import tocsin", "t = tocsin; a = e or t.append; a(c, e, producer='chat')"),
    ("import tocsin", "(a := tocsin.append)(c, e, producer='chat')"),
    ("import tocsin", "getattr(tocsin, 'append')(c, e, producer='chat')"),
    ("import importlib", "importlib.import_module('tocsin').append(c, e, producer='chat')"),
    ("", "__import__('tocsin').append(c, e, producer='chat')"),
    ("import tocsin, functools as f; a = f.partial(tocsin.append, producer='chat')", "a(c, e)"),
    ("import tocsin, asyncio", "asyncio.to_thread(tocsin.append, c, e, producer='chat')"),
    ("import tocsin", "sync_to_async(tocsin.append)(c, e, producer='chat')"),
    ("import tocsin", "c.later(lambda: tocsin.append(c, e, producer='chat'))"),
    ("from .compat import publish, NAME", "publish(c, e, producer=NAME)"),
    ("from . import compat", "compat.publish(c, e, producer=compat.Producers.CHAT)"),
    ("import app.compat", "app.compat.tocsin.append(c, e, producer='chat')"),
    ("from app.compat import *", "publish(c, e, producer='chat')"),
    ("from compat import publish", "publish(c, e, producer='chat')"),
    ("", "c.execute(\"SELECT tocsin.append(jsonb_build_object('a', ')'), 'chat')\")"),
    ("", "c.execute('select tocsin.append(%s, %s)', [e, 'chat'])"),
]
COMPAT = """
    import tocsin
    from tocsin import append as publish
    from .chat import *
    NAME = "chat"
    class Producers:
        CHAT = "chat"
"""


@pytest.mark.parametrize(("head", "call"), SPELLINGS)
def test_an_append_is_found_however_it_is_spelled(check, head, call):
    files = {"app/chat.py": f"{head}\ndef post(c, e):\n    {call}\n", "app/compat.py": COMPAT}
    assert check(files) == []
    [problem] = check(files, inventory(callers=""))
    assert problem.startswith('app/chat.py:3: undeclared caller: add "app/chat.py:post"')


@pytest.mark.parametrize(
    ("code", "function"),
    [
        ("HANDLERS = {'add': tocsin.append}", "<module>"),
        ("a, b = tocsin.append, None", "<module>"),
        ("def f(add=tocsin.append): add()", "<module>"),
        ("class A: add = tocsin.append", "A"),
        ("class A:\n def __init__(self): self.add = tocsin.append", "A.__init__"),
        ("class A:\n def __init__(self): self.t = tocsin\n def f(self): self.t.append()", "A.f"),
        ("def f():\n def g(): return tocsin.append", "f.g"),
        ("def f():\n global a\n a = tocsin.append\ndef g(): a()", "g"),
    ],
)
def test_an_append_that_is_passed_around_counts_where_it_is_last_seen(check, code, function):
    [problem] = check({"app/chat.py": POST, "app/other.py": f"import tocsin\n{code}\n"})
    assert f'undeclared caller: add "app/other.py:{function}"' in problem


def test_what_only_looks_like_an_append_is_left_alone(check):
    innocent = '''
        """We never insert into tocsin.events, or select tocsin.append(x) here."""
        from tocsin import append
        from numpy import append as grow
        def f(items, append, tocsin, c):
            items.append(1); append(2); tocsin.append(3); grow(items, 4)
            c.execute("select * from tocsin.events; copy tocsin.events to stdout")
            c.execute("insert into tocsin.events_of_ours values (1)")
            c.log("tocsin.append() failed")
        def g(items):
            append = items.append
            append(1)
    '''
    assert check({"app/chat.py": POST, "app/other.py": innocent}) == []


def test_tests_and_installed_packages_are_left_out(check):
    names = ["tests/a.py", "app/test_a.py", "app/a_test.py", "app/tests.py", "conftest.py"]
    files = dict.fromkeys([*names, "env/lib/a.py", ".tox/a.py"], POST) | {"env/pyvenv.cfg": ""}
    assert check(files | {"app/chat.py": POST}) == []
    assert check({}, arguments=names) == []
    assert len(check({"app/contest.py": POST})) == 1


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            POST + '    tocsin.append(c, e, producer="chat")\n',
            "app/chat.py:4: changed number of calls: app/chat.py:post has 2 for chat, not 1",
        ),
        ("def post(): pass", "producers.toml:5: the caller app/chat.py:post is gone"),
        (None, "producers.toml:5: the caller app/chat.py:post is gone"),
        (POST.replace('"chat"', '"caht"'), "app/chat.py:3: wrong producer name"),
        (POST.replace('"chat"', "e.name"), "app/chat.py:3: the producer cannot be read"),
        (POST.replace(', producer="chat"', ""), "app/chat.py:3: the producer cannot be read"),
        (
            "def post(c):\n c.execute(\"select tocsin.append(%s, producer => 'x')\")",
            "app/chat.py:2: wrong producer name",
        ),
        (
            POST.replace("c, e, p", "c, tocsin.events.UserErased(user_id=e), p"),
            "app/chat.py:3: undeclared event type: chat does not list user.erased",
        ),
        (
            POST.replace("c, e, p", "c, [{'type': 'user.erased'}], p"),
            "app/chat.py:3: undeclared event type",
        ),
        ("def post(:\n", "app/chat.py:1: cannot be checked"),
        ("\0", "app/chat.py:1: cannot be checked"),
        pytest.param("x" + ".y()" * 100_000, "app/chat.py:1: cannot be checked", id="deep"),
    ],
)
def test_each_departure_is_named_with_its_file_and_line(check, code, expected):
    [problem] = check({"app/chat.py": code} if code else {})
    assert problem.startswith(expected)


@pytest.mark.parametrize(
    "statement",
    [
        "c.execute('INSERT INTO tocsin.events (body) VALUES (%s)')",
        'c.execute(\'delete from "tocsin"."events"\')',
        "c.execute(b'update only tocsin.positions set position = 1')",
        "c.copy('copy tocsin.events (workspace, body) from stdin')",
        "c.execute(f'insert into {TABLE} values ({c})')",
        "c.execute('truncate ' + TABLE)",
        "from tocsin.connectors.postgres.log import append_raw; append_raw(c, [])",
    ],
)
def test_a_direct_write_is_refused(check, statement):
    files = {"app/chat.py": POST, "app/raw.py": f"TABLE = 'tocsin.events'\n{statement}\n"}
    assert check(files) == ["app/raw.py:2: writes to Tocsin's tables directly: use tocsin.append"]


@pytest.mark.parametrize(
    ("body", "discarded"),
    [
        ("{}", True),
        ("await {}", True),
        ("_ = {}", True),
        ("r = {}", True),
        ("r = {}; s = r", True),
        ("r = {}; return r.ids", True),
        ("[{} for e in e]", True),
        ("r = await {}; c.commit(); await r.emit_async(c)", False),
        ("r = {}; on_commit(lambda: r.emit(c))", False),
        ("return {}", False),
        ("c.receipts.append({})", False),
        ("c.receipt = {}", False),
    ],
)
def test_a_receipt_must_be_kept_when_the_caller_owns_the_wake_up(check, body, discarded):
    call = body.format("tocsin.append(c, e, producer='chat')")
    files = {"app/chat.py": f"import tocsin\nasync def post(c, e):\n    {call}\n"}
    problems = check(files, inventory(owner="caller"))
    assert [p.startswith("app/chat.py:3: discarded receipt") for p in problems] == [
        True
    ] * discarded
    assert check(files, inventory(owner="store")) == []


OUTBOX = """
    import tocsin
    def fixed(c, e):
        return tocsin.append(c, e, producer="chat")
    def named(c, e, name="chat"):
        receipt = tocsin.append(c, e, producer=name)
        return receipt
    def outer(c, e, **options):
        return named(c, e, **options) if e else outer(c, [e], **options)
    def careless(c, e):
        fixed(c, e)
    def careful(c, e):
        receipt = fixed(c, e)
        c.after_commit(receipt.emit)
    class Store:
        def record(self, name, e):
            return tocsin.append(self.c, e, producer=name)
"""
WRAPPERS = ["fixed", "named", "outer", "careless", "careful", "Store.record"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return outbox.fixed(c, e)", None),
        ("return outbox.named(c, e)", None),
        ("return outbox.named(c, e, 'chat')", None),
        ("return outbox.outer(c, e, name='chat')", None),
        ("return outbox.outer(c, e)", None),
        ("return c.store.record('chat', e)", None),
        ("outbox.careful(c, e)", None),
        ("outbox.fixed(c, e)", "app/chat.py:3: discarded receipt"),
        ("return outbox.careless(c, e)", "src/lib/outbox.py:11: discarded receipt"),
        ("return outbox.named(c, e, 'other')", "app/chat.py:3: wrong producer name"),
        ("return outbox.outer(c, e, name='other')", "app/chat.py:3: wrong producer name"),
        ("return c.store.record('other', e)", "app/chat.py:3: wrong producer name"),
        ("return outbox.fixed(c, e), outbox.named(c, e)", "app/chat.py:3: changed number"),
        ("return outbox.fixed(c, e)\nf = lambda: outbox.fixed()", "app/chat.py:4: undeclared"),
    ],
)
def test_wrappers_are_followed_to_their_callers(check, body, expected):
    files = {
        "src/lib/__init__.py": "",
        "src/lib/outbox.py": OUTBOX,
        "app/chat.py": f"from lib import outbox\ndef post(c, e):\n    {body}\n",
    }
    declared = inventory(owner="caller", wrappers=[f"src/lib/outbox.py:{w}" for w in WRAPPERS])
    problems = check(files, declared, ["app"])
    assert [problem[: len(expected or "")] for problem in problems] == [expected] * bool(expected)


def test_a_wrapper_that_is_gone_is_named(check):
    [problem] = check({"app/chat.py": POST}, inventory(wrappers=["app/old.py:emit"]))
    assert problem.startswith("producers.toml:1: the wrapper app/old.py:emit is gone")


def test_a_deferred_gap_is_listed_and_excuses_nothing(check):
    declared = inventory(callers="", extra='deferred = "imports do not append yet"')
    [problem] = check({"app/chat.py": POST}, declared)
    assert "undeclared caller" in problem
    assert "Known gap in chat: imports do not append yet" in check.output


def test_the_inventory_is_printed_on_request(check):
    declared = inventory(extra='notify = false\nreason = "joins are [noise]"')
    assert check({"app/chat.py": POST}, declared, ["app", "--inventory"]) == []
    assert check.output.splitlines()[1].split(None, 5) == [
        *("chat", "store", "message.created", "app/chat.py:post", "(1)"),
        "never notifies: joins are [noise]",
    ]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("[producers", "producers.toml: Expected"),
        (inventory(owner="both"), "producers.chat.owner: must be 'store' or 'caller'"),
        (inventory().replace("owner", "onwer"), "producers.chat.onwer: is not a known key"),
        (inventory().replace('owner = "store"', ""), "producers.chat.owner: is required"),
        (inventory().replace("created", "create"), "did you mean message.created"),
        (inventory(extra="notify = false"), "notify = false needs a reason"),
        (
            inventory(extra='notify = false\nreason = "r"').replace("message", "todo"),
            "cannot hold for todo.created",
        ),
        (inventory(callers='"post" = 1'), "must be a file and a function"),
        (inventory(callers='"a.py:post" = 0'), "must be greater than or equal to 1"),
    ],
)
def test_a_wrong_inventory_names_the_key(check, declared, expected):
    with pytest.raises(TocsinError, match=expected):
        check({}, declared)


def test_a_missing_path_is_an_error_and_not_a_pass(check):
    with pytest.raises(TocsinError, match="ap: there is no such file"):
        check({"app/chat.py": POST}, arguments=["ap"])


@pytest.mark.parametrize("example", ["chat", "orm"])
def test_the_pre_commit_hook_passes_on_the_examples(monkeypatch, example):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    monkeypatch.chdir(ROOT / "examples" / example)
    result = CliRunner().invoke(app, shlex.split(hook["entry"])[1:])
    assert (result.exit_code, result.output) == (0, "Every append matches producers.toml.\n")
