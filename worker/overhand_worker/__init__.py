"""The worker: an agent that speaks gRPC, and child processes that run the users' code."""
