"""The shape of every record that Tocsin reads or writes."""
