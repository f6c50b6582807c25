"""Where a job's time goes: sampling its tasks' stacks, and adding the samples up."""
