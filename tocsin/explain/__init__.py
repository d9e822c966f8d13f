"""Why a person was, or was not, notified.

Outcomes say what happened. The state keeps no provenance, so the event behind each fact comes from
replaying the log through the production rules, which also answer for whoever left no outcome.
"""
