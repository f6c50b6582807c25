"""From a job, its input and its settings to a `submission`, which any runner can take.

`checks` turns jobs into `prepared` steps, and `inputs` lists the files. The `compiler` makes the
graph of stages, `bundling` packs the code for the workers, and `fingerprinting` says what each
stage depends on, for reuse and resume.
"""
