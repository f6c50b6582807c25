"""Formats turn files into records, and pairs into files.

`base` defines `Format`. The formats are `text`, `csv`, `json_lines`, `json_array`, `parquet`,
`records` and `whole_files`, and they share these modules:

- `lines` finds whole lines in a range of bytes, and `binary` refuses files that are not text.
- `fields` turns any value into plain data, with `scientific` and `nanoseconds` to help.
- `columns` gives a pair's fields names, and `folders` gives rows their folders' columns.
- `tables` converts between items and the tables of Arrow, pandas, Polars and NumPy.
"""
