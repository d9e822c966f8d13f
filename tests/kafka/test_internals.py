"""What Tocsin uses or overrides of the internals of aiokafka and Faust.

If a new release renamed a method that we override, nothing would fail, and its bug would be back.
"""

import ast
import importlib
import inspect
import sys
from collections import namedtuple
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest

import tocsin

LIBRARIES = {"aiokafka", "faust", "mode"}
# By class: its private names that we use, and all its names that we override.
INTERNALS = {
    "aiokafka.admin.client:AIOKafkaAdminClient": (
        "_client _send_request _send_request_to_node _send_to_controller "
        "list_consumer_group_offsets list_consumer_groups"
    ),
    "aiokafka.client:AIOKafkaClient": (
        "_client_id _connections_max_idle_ms _conns _get_conn _loop _md_synchronizer "
        "_metadata_update _on_connection_closed _request_timeout_ms _sasl_mechanism "
        "_sasl_oauth_token_provider _sasl_plain_password _sasl_plain_username _security_protocol "
        "_ssl_context _sync_task bootstrap close coordinator_lookup get_random_node send"
    ),
    "aiokafka.conn:AIOKafkaConnection": (
        "_closed_fut _do_sasl_handshake _request_timeout _requests _sasl_mechanism "
        "_sasl_oauth_token_provider _writer"
    ),
    "aiokafka.consumer.consumer:AIOKafkaConsumer": "_client _coordinator _fetcher _subscription",
    "aiokafka.consumer.fetcher:FetchError": "_error",
    "aiokafka.consumer.fetcher:FetchResult": "_partition_records",
    "aiokafka.consumer.fetcher:Fetcher": (
        "_create_fetch_waiter _fetch_max_wait_ms _fetch_waiters _get_actions_per_node _notify "
        "_proc_fetch_request _records"
    ),
    "aiokafka.consumer.fetcher:PartitionRecords": (
        "_consumer_record _contains_abort_marker _records_iterator _tp _unpack_records"
    ),
    "aiokafka.producer.message_accumulator:BatchBuilder": (
        "_buffer _build _builder _relative_offset"
    ),
    "aiokafka.producer.message_accumulator:MessageAccumulator": (
        "_batch_size _batches _compression_type _exception _pending_batches _txn_manager "
        "create_builder fail_all reenqueue"
    ),
    "aiokafka.producer.message_accumulator:MessageBatch": "_drain_waiter",
    "aiokafka.producer.producer:AIOKafkaProducer": (
        "_ensure_transactional _message_accumulator _sender _txn_manager send send_batch"
    ),
    "aiokafka.producer.sender:AddPartitionsToTxnHandler": "_sender handle_response",
    "aiokafka.producer.sender:Sender": (
        "_coordinator_dead _do_add_partitions_to_txn _do_txn_offset_commit _fail_all "
        "_find_coordinator _txn_manager"
    ),
    "aiokafka.producer.transaction_manager:TransactionManager": (
        "_pending_txn_offsets _transaction_waiter"
    ),
    "aiokafka.protocol.api:Request": "API_KEY build",
    "aiokafka.protocol.api:RequestStruct": (
        "API_KEY API_VERSION FLEXIBLE_VERSION RESPONSE_TYPE SCHEMA"
    ),
    "aiokafka.protocol.api:Response": "API_KEY API_VERSION SCHEMA",
    "faust.app.base:App": (
        "BootStrategy _crash _create_directories _fetcher _new_transport _on_partitions_revoked "
        "_producer_flush"
    ),
    "faust.app.base:BootStrategy": "enable_kafka_producer enable_web",
    "faust.assignor.partition_assignor:PartitionAssignor": (
        "_active_tps _compress _decompress _get_client_metadata _metadata _perform_assignment "
        "_protocol_assignments _update_member_urls metadata name on_assignment"
    ),
    "faust.serializers.schemas:Schema": "loads_value",
    "faust.stores.base:Store": (
        "apply_changelog_batch backup_partition reset_state restore_backup"
    ),
    "faust.tables.manager:TableManager": (
        "_tables_registered on_partitions_revoked on_rebalance on_start"
    ),
    "faust.tables.table:Table": "_new_store",
    "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread": (
        "_consumer _create_worker_consumer _ensure_consumer _stop_children _stop_futures "
        "call_thread crash maybe_start on_stop start stop wait_for_shutdown"
    ),
    "faust.transport.drivers.aiokafka:Consumer": (
        "_drain_messages _new_consumer_thread _thread threadsafe_partitions_assigned "
        "threadsafe_partitions_revoked verify_event_path"
    ),
    "faust.transport.drivers.aiokafka:Transport": "Consumer",
    "mode.services:Service": "_stop_children _stop_futures",
}
LISTED = {name for names in INTERNALS.values() for name in names.split()}
FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef
PACKAGE = Path(tocsin.__file__).parent


@pytest.fixture(scope="module")
def modules():
    names = {path: path.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("*.py")}
    return {
        ".".join(name.with_suffix("").parts): ast.parse(path.read_text())
        for path, name in names.items()
    }


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_library(module):
    """`aiokafka.abc` holds the interfaces that its users are meant to implement."""
    return module.partition(".")[0] in LIBRARIES and module != "aiokafka.abc"


def imports_of_libraries(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and is_library(node.module or ""):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if is_library(alias.name))


def attributes_in(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def is_on_self(attribute):
    return getattr(attribute.value, "id", None) == "self"


def assigned_on_self(tree):
    return {a.attr for a in attributes_in(tree) if is_on_self(a) and isinstance(a.ctx, ast.Store)}


@cache
def source_of(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def names_of(kind):
    """What the libraries give a class and its instances."""
    names = set()
    for base in (base for base in kind.__mro__ if is_library(base.__module__)):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in source_of(base.__module__).body:
            if getattr(node, "name", None) == base.__name__:
                names |= assigned_on_self(node)
    return {name for name in names if not name.startswith(("__", "_abc_"))}


def subclasses(modules):
    """Each class of ours that extends one of the libraries, other than an exception."""
    for module, tree in modules.items():
        if any(imports_of_libraries(tree)):
            for node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
                kind = getattr(importlib.import_module(module), node.name)
                if names_of(kind) and not issubclass(kind, Exception):
                    yield module, kind, node


def names_used(kind, node):
    """Those of its bases that a subclass overrides, and the private ones that it does not own."""
    defined = {each.name for each in node.body if hasattr(each, "name")}
    defined |= {
        target.id
        for each in node.body
        if isinstance(each, ast.Assign)
        for target in ast.walk(each)
        if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store)
    }
    private = {a.attr for a in attributes_in(node) if is_on_self(a) and is_private(a.attr)}
    foreign = private - defined - assigned_on_self(node)
    return foreign | ((defined | private) & names_of(kind))


@pytest.mark.parametrize("owner", INTERNALS)
def test_each_listed_name_exists_in_the_library(owner):
    assert set(INTERNALS[owner].split()) - names_of(resolve_name(owner)) == set()


def test_each_name_that_a_subclass_uses_or_overrides_is_listed(modules):
    for _, kind, node in subclasses(modules):
        bases = (owner for owner in INTERNALS if issubclass(kind, resolve_name(owner)))
        listed = {name for owner in bases for name in INTERNALS[owner].split()}
        assert names_used(kind, node) - listed == set(), kind


def test_each_private_name_that_the_runtime_takes_from_another_object_is_listed(modules):
    trees = [tree for module, tree in modules.items() if module.startswith("tocsin.runtime.")]
    own = {node.name for tree in trees for node in ast.walk(tree) if isinstance(node, FUNCTION)}
    taken = {
        attribute.attr
        for tree in trees
        if any(imports_of_libraries(tree))
        for attribute in attributes_in(tree)
        if is_private(attribute.attr) and not is_on_self(attribute)
    }
    assert taken - own - LISTED - set(dir(namedtuple("Any", ""))) == set()


def test_only_the_runtime_touches_internals(modules):
    assert {m for m, _, _ in subclasses(modules) if not m.startswith("tocsin.runtime.")} == set()
    for module, tree in modules.items():
        if not module.startswith("tocsin.runtime."):
            taken = {a.attr for a in attributes_in(tree) if not is_on_self(a)}
            assert set(filter(is_private, taken & LISTED)) == set(), module
            assert [name for name in imports_of_libraries(tree) if "._" in name] == [], module
