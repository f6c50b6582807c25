"""What pyproject.toml cannot express: the compiled kernel, and the files for `overhand up`."""

import os
import shlex
import shutil
import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

KERNEL = "core/overhand_core/kernel"


def has_compiler() -> bool:
    command = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    return shutil.which(shlex.split(command)[0]) is not None


class BuildKernel(build_ext):
    def build_extensions(self) -> None:
        if sys.byteorder != "little":
            sys.exit("Overhand's kernel needs a little-endian processor.")
        if not any(os.path.exists(f"{folder}/Python.h") for folder in self.include_dirs):
            version = sysconfig.get_python_version()
            sys.exit(
                "Overhand needs Python's header files to compile its kernel. Install "
                f"python{version}-dev (Debian, Ubuntu) or python{version}-devel (Fedora, RHEL)."
            )
        if not has_compiler():
            # Python's own flags are for the compiler that built it. The kernel may be copied to
            # another machine, in an image or a wheel, so it is not built for this processor alone.
            zig = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
            symbols = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
            self.compiler.set_executables(
                compiler_so=[*zig, "-fPIC", "-fwrapv", "-DNDEBUG", "-g0"],
                linker_so=[*zig, "-shared", *symbols],
            )
        super().build_extensions()


class BuildPackages(build_py):
    def run(self) -> None:
        super().run()
        # The image compiles the kernel before it has the other packages.
        if "overhand" in self.packages and not self.editable_mode:
            self.mkpath(folder := f"{self.build_lib}/overhand/_compose/files")
            for name in ("Dockerfile", "docker-compose.yml", "pyproject.toml", "setup.py"):
                shutil.copy(name, folder)


kernel = Extension(
    "overhand_core.kernel.compiled",
    [f"{KERNEL}/compiled.pyx"],
    depends=sorted(glob(f"{KERNEL}/native/*.pxi")),
    # Packing a struct's fields into vector registers slows the merge down.
    extra_compile_args=["-O3", "-g0", "-fno-tree-slp-vectorize"],
    # Cython's error paths make a small function look too large to be worth inlining.
    define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline))")],
)

setup(
    ext_modules=cythonize(kernel, build_dir="build"),
    cmdclass={"build_ext": BuildKernel, "build_py": BuildPackages},
    setup_requires=[] if has_compiler() else ["ziglang>=0.13"],
)
