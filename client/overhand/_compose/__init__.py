"""Starting, scaling and stopping the Compose cluster, from any folder."""
