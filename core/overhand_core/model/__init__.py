"""The plain data that the client, the master and the workers tell each other.

Each struct that crosses the network has a message of the same name in overhand.proto.
"""
