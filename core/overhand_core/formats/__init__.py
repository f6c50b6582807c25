"""Formats turn files into records, and pairs into files."""
