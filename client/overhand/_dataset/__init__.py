"""Pipelines. A `dataset` builds a recipe, which one of its `actions` has compiled and run."""
