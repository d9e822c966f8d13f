"""Why a person was, or was not, notified.

Outcomes say what happened, and which fact decided. The log is replayed through the production rules
to find the event that set that fact, and to explain an event that left no outcome.
"""
