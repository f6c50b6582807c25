"""The stated limits. docs/reference.md lists them for users."""

REDUCERS = 20_000
INPUT_FILES = 200_000
MAP_TASKS = 200_000
RECORD_BYTES = 512 << 20
CSV_ROW_BYTES = 64 << 20
KEY_BYTES = 16 << 20
KEY_DEPTH = 64
BUNDLE_BYTES = 256 << 20
OWN_PACKAGE_BYTES = 2 << 30  # of one editable or local package, with its data
OWN_PACKAGE_FILES = 50_000
COUNTER_NAMES = 10_000
COUNTER_NAME_LENGTH = 500
CONCURRENCY = 10_000
SECONDS_TO_ENTER = 3_600  # a function that is a context manager, unless task_timeout is longer
SECONDS_TO_LEAVE = 60
STAGES = 10_000
LIVE_JOBS = 1_000
