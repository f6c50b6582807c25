"""Keeping finished tasks, and telling whether they are still good."""
