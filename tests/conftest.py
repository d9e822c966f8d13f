import gc
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import pytest

from tests.forking import ForkServer, popen_through


@pytest.fixture(scope="session", autouse=True)
def quick_commands():
    """See tests/forking.py, which needs Linux."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform != "linux":
            yield
            return
        with closing(ForkServer()) as server:
            patch.setattr(subprocess, "Popen", popen_through(server))
            yield


@pytest.fixture(scope="session")
def kafka_service(tocsin_kafka):
    return tocsin_kafka


@pytest.fixture(scope="session")
def postgres_service(tocsin_postgres):
    return tocsin_postgres


@pytest.fixture
def database_url(postgres_service):
    with postgres_service.database() as url:
        yield url


@pytest.fixture(scope="module", params=["dev", "kafka"])
def engine(request):
    """See tests/engines.py."""
    return request.param


def pytest_configure(config):
    config.addinivalue_line("markers", "kafka_only: do not run this test on tocsin dev too")
    config.addinivalue_line("markers", "slow: make test-slow runs it, and make test does not")
    config.addinivalue_line("markers", "alone: a slow test that fills a small machine")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_on_dev(item):
        return parameters_of(item).get("engine") == "dev"

    items[:] = [i for i in items if not (i.get_closest_marker("kafka_only") and is_on_dev(i))]
    for item in [*later_seeds(items), *filter(is_heavy, items)]:
        item.add_marker("slow")
    items[:] = mixed(items)


def pytest_collection_finish():
    # The collected tests live to the end, and every full collection would walk them again.
    gc.freeze()
    gc.set_threshold(20_000)


def is_heavy(item):
    """Whether the test must run alone, or starts a broker of its own."""
    return item.get_closest_marker("alone") or {"second_kafka", "servers"} & {*item.fixturenames}


def mixed(items):
    """The folders take turns, file by file. Some mostly wait, and others mostly compute."""
    turns = defaultdict(dict)
    for item in items:
        files = turns[item.path.parent]
        files.setdefault(item.path, len(files))
    return sorted(items, key=lambda item: turns[item.path.parent][item.path])


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def later_seeds(items):
    """Of each property test, every fifth seed is quick, and these others are slow."""
    seeds = defaultdict(dict)
    for item in items:
        if (seed := parameters_of(item).get("seed")) is not None:
            own = seeds[item.function]
            if own.setdefault(seed, len(own)) % 5:
                yield item
