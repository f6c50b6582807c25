"""What a job is and how one task runs. Nothing here touches the network."""

VERSION = "0.3.0"
