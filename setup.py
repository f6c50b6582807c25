"""The one part of the build that pyproject.toml cannot express: the optional compiled kernel."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNEL = "core/overhand_core/kernel"

(kernel,) = cythonize(
    Extension(
        "overhand_core.kernel.compiled",
        [f"{KERNEL}/compiled.pyx"],
        depends=sorted(glob(f"{KERNEL}/native/*.pxi")),
        # Packing a struct's fields into vector registers slows the merge down.
        extra_compile_args=["-O3", "-fno-tree-slp-vectorize"],
    ),
    build_dir="build",
)
# Without a C compiler the build goes on, and Overhand runs on the kernel's Python twin.
kernel.optional = True

setup(ext_modules=[kernel])
