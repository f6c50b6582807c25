"""The events that Overhand raises with `sys.audit`, for the witness of a job that has `reuse`."""

SUBMITTING = "overhand.submit"
FEEDING = "overhand.feed"  # with a batch of a task's input, and its file
