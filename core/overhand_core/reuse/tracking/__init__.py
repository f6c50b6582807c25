"""Noting what a task's running code uses, so that its work is reused only while that lasts.

Python tells an audit hook of each file that it opens and each folder that it lists, and `os.stat`
and the environment are wrapped (`hooks`). The stack says whose doing that is (`..callers`). A
compiled library opens files without Python, so those are *suspected* in three other ways: the paths
that the job's code or its records hold (`manifests`), those that the library's Python half tidies
up, and the files that are open when a task ends. The `tracker` joins these parts.

A process runs many tasks, and what one of them has loaded may serve the next. So all that the
process has used counts for each task from then on. This runs only in a worker's task process, which
serves one job, and so the hooks are never taken out.
"""
