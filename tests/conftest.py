import pytest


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
    config.addinivalue_line("markers", "slow: a smoke run, or a test against an outside program")


def pytest_collection_modifyitems(items):
    def is_on_dev(item):
        return hasattr(item, "callspec") and item.callspec.params.get("engine") == "dev"

    items[:] = [i for i in items if not (i.get_closest_marker("kafka_only") and is_on_dev(i))]
