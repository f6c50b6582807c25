"""Sorted data on disk: blocks, bucket files, and the external sort and merge.

A *bucket* holds the keys that go to one reducer. A *run* is a series of blocks in key order.
`sorting` fills the kernel's buffer and spills it as a run for each bucket, `merging` makes one
stream of many runs, `buckets` is the file that holds runs, and `blocks` is their framing. Nothing
here knows what a job is.
"""
