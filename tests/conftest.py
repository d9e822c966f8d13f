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
