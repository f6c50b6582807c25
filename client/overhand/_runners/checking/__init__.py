"""`overhand check`: a job on a sample, cut in several ways that should all give one result."""
