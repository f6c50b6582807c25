"""The processes that run users' code.

In the agent, `pool` keeps the task processes, `processes` and `printing` talk to one of them, and
`forker` talks to a fork server. `forkserver` is that program, and `child` is a task process.
"""
