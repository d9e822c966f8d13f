"""Why a person was, or was not, notified.

Outcomes say what happened. The log is replayed through the production rules, whose gates then give
the evidence for each outcome, and answer for whoever left none.
"""
