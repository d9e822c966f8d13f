"""State rows, and how they are stored."""
