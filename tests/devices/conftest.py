import json

import pytest

from tests.devices.support import CATALOGUES


@pytest.fixture(scope="session")
def catalogues(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogues")
    for locale, templates in CATALOGUES.items():
        (folder / f"{locale}.json").write_text(json.dumps(templates), encoding="utf-8-sig")
    return folder
