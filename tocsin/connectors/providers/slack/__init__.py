"""Direct messages from a Slack bot."""
