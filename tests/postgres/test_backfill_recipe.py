import json
import re
from pathlib import Path

from tocsin.testing import Kit

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"


def test_the_exported_messages_raise_the_badge_and_notify_nobody(conn):
    conn.execute("""
        create temporary table messages as
        select n as id, 'general' as channel_id, 7 as author_id, now() as created_at,
            case when n = 2 then array['bob'] end as mentions
        from generate_series(1, 3) n
    """)
    (query,) = re.findall(r"```sql\n(.*?)```", RECIPES.read_text(), re.S)
    kit = Kit()
    kit.add_channel("general", "bob")
    kit.add_phone("bob")
    for (line,) in conn.execute(query).fetchall() * 2:
        kit.send(json.loads(line))
    kit.run_out()
    assert [(each.count, each.mentioned) for each in kit.person("bob").unread] == [(3, True)]
    assert kit.outcomes() == []
