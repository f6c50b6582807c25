"""The events that Overhand raises with `sys.audit`, for `overhand_core.reuse.tracking` to hear."""

SUBMITTING = "overhand.submit"
FEEDING = "overhand.feed"  # with a batch of a task's input, and its file
