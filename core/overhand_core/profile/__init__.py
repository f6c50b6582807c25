"""Where a job's time goes: sampling its tasks' stacks, and adding the samples up.

sampler  the thread that takes the samples
threads  copying the stack of another thread, or of a coroutine
stacks   turning such a copy into the frames that a user is shown
meters   processor time and memory
totals   adding up samples, and then the profiles of attempts
model    the result, as it is sent to the master and to clients
"""
