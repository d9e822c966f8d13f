"""The front page of `tocsin dev`: send an event, and see a person's bell, phone and mail."""
