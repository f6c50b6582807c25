"""Python's values in Arrow's types, for Parquet and for batches. Its modules import pyarrow."""
