"""`tocsin dev`: the production server and rules in one process, over a local file."""
