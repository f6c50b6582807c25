"""The record kernel: everything that happens once per pair.

`compiled.pyi` documents the interface, and `native/` has the Cython behind it. The Python modules
here are what that code calls for unusual keys and values, and for its error messages.
"""

from .compiled import *  # noqa: F403 (compiled.pyi lists the names)
