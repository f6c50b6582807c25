"""Reaching files wherever they are, and publishing an output whole.

- `filesystem` lists, reads and writes files on disk, on S3 and in other stores.
- `commit` makes an output appear all at once, or not at all.
- `compression` wraps an open file in gzip, bzip2, xz, zstd or deflate.
- `descriptions` has the structs that tell a cluster of a job's files.
- `store` names the things in a cluster's store, and `path_map` translates a client's paths.
"""
