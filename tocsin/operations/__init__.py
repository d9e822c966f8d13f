"""Operators' jobs on a live system: rebuilds, checks and reports."""
