from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin.tables.timers import NOTHING_DUE, Phase, Timers

TIMERS = st.tuples(st.integers(0, 5), st.sampled_from(Phase), st.sampled_from("ab"))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.none() | TIMERS, max_size=40))
def test_timers_come_by_time_then_phase_then_person(steps):
    """None takes the first timer."""
    timers, expected = Timers(), []
    for step in steps:
        if step is not None:
            due, phase, user_id = step
            timers.add_expiry(due, user_id) if phase is Phase.EXPIRY else timers.add(*step)
            expected = sorted([*expected, (due, phase, 0, user_id, "")])
        elif expected:
            assert timers.pop() == expected.pop(0)
        assert timers.first_due == (expected[0][0] if expected else NOTHING_DUE)
