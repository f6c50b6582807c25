"""Overhand's wire: the gRPC services, their messages, and who may call them."""

import os

# gRPC's own log lines repeat, in C++ terms, errors that Overhand reports in the user's.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
