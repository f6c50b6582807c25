"""The master: a pure scheduler, and the thin shell that gives it a journal and a network."""
