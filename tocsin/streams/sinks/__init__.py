"""The sinks, which carry out the recipient stage's commands and append the results to the inbox."""
