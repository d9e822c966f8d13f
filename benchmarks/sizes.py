"""How much work each part does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    partitions: int = 8

    channels: int = 3
    readers: int = 5000
    # In each channel and window.
    messages: int = 30
    windows: int = 3
    short_messages: int = 5

    people: int = 100_000
    dms: int = 30_000
    short_dms: int = 2500

    # Rounds that are played before the measured ones. The JVM needs them.
    warm_up_rounds: int = 2
    # The compilers that Kafka Streams may use: 4 is all, and 1 only the quick one.
    java_compiler_tier: int = 4

    restore_people: int = 40_000
    faust_restore_rows: int = 30_000
    few_people: int = 1000
    many_people: int = 50_000
    held_people: int = 200_000
    messages_in_history: int = 30_000
    planned_requests: int = 10_000
    million_people: int = 1_000_000
    cold_dms: int = 5000
    steady_events: int = 25_000
    disk_people: int = 50_000
    giant_people: int = 200_000
    giant_channels: int = 5000
    chat_events: int = 20_000
    router_events: int = 30_000
    pushes: int = 24_000
    http_requests: int = 500
    channels_of_busy_people: int = 1000
    events_in_a_file: int = 100_000

    rate: int = 300
    latency_seconds: float = 6
    # For a worker to finish what follows a push.
    rest_seconds: float = 3

    apns_requests: int = 4000
    # For each repeat. Many short rounds let every side meet the machine's changes of speed.
    apns_rounds: int = 3
    appends: int = 1000


SMOKE = Sizes(
    partitions=2,
    channels=2,
    readers=40,
    messages=10,
    windows=2,
    people=300,
    dms=100,
    short_dms=50,
    warm_up_rounds=0,
    java_compiler_tier=1,
    restore_people=400,
    faust_restore_rows=3000,
    few_people=100,
    many_people=200,
    held_people=600,
    messages_in_history=20,
    planned_requests=50,
    million_people=200,
    cold_dms=20,
    steady_events=50,
    disk_people=500,
    giant_people=500,
    giant_channels=20,
    chat_events=200,
    router_events=200,
    pushes=200,
    http_requests=25,
    channels_of_busy_people=5,
    events_in_a_file=1000,
    rate=50,
    latency_seconds=0.4,
    rest_seconds=0.5,
    apns_requests=100,
    apns_rounds=1,
    appends=10,
)
