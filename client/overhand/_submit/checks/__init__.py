"""Refusing a mistake before anything runs: in a job, its spelling, its side files or its output."""
