"""The events that Overhand raises with `sys.audit`, for `overhand_core.reuse.tracking` to hear."""

SUBMITTING = "overhand.submit"
FEEDING = "overhand.feed"  # with a batch of a task's input, and its file
PASSING_ENVIRONMENT = "overhand.environment"  # to a program, which may read any variable
