from pathlib import Path

from tests.examples.support import followed


def test_the_first_tutorial_works_as_it_is_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with followed(Path(__file__).parents[2] / "docs/tutorial.md") as (feed, printed):
        assert '"unread":1' in printed and "Not notified: opted_out" in printed
        assert [each["event_id"] for each in feed("ada")["entries"]] == ["invoice-1"]
