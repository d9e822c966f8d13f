"""What a later release wrote is called newer, and goes to a worker that can read it."""

import pytest

from tocsin.schemas.control import PartitionReport
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.inbox import Versioned, unpack_commands, unpack_inbox, versioned

NOTICE = versioned(Notice("dm", Origin("e1", 0, 0)))
decode_notice = Versioned("a row", Notice).decode
decode_report = Versioned("a report", PartitionReport).decode


@pytest.mark.parametrize(
    ("decode", "record", "named"),
    [
        (unpack_inbox, b"[2,[]]", "version 2"),
        (unpack_commands, b"[2,[]]", "version 2"),
        (unpack_inbox, b'[1,[["Snooze",1]]]', "Snooze"),
        (unpack_inbox, b'[1,[["Routed","w",1,["e1",0,0],["Waved"]]]]', "Waved"),
        (unpack_inbox, b'[1,[["Result",["w","u",1,1,"apns",true],1,["bored"]]]]', "bored"),
        (decode_notice, NOTICE.replace(b'"dm"', b'"wave"'), "wave"),
        (decode_report, b'[1,{"stage":"mail","partition":0,"state":"running"}]', "mail"),
    ],
)
def test_an_unknown_version_tag_kind_or_name_is_called_newer(decode, record, named):
    with pytest.raises(NewerFormat, match=f"{named}.*upgrade Tocsin"):
        decode(record)


@pytest.mark.parametrize("record", [b'[1,[["Tick","x"]]]', b'[1,[["Tick"', b'[1,[["\\u0000"]]]'])
def test_a_malformed_record_is_still_called_damaged(record):
    with pytest.raises(TocsinError, match="damaged"):
        unpack_inbox(record)
