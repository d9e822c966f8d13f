"""The rules of both stages. They are pure: they use no clock, randomness or I/O."""
