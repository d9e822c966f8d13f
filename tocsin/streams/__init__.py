"""The long-running stages: the Faust agents, their sinks, and the mirror."""
