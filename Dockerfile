ARG PYTHON_VERSION=3.13
ARG BASE_IMAGE
# Where packages are compiled. Another image will do if it has the base's Python at the same path.
ARG BUILD_IMAGE

# The defaults are here because Compose 1 passes an empty argument for a variable that is not set.
FROM ${BASE_IMAGE:-python:${PYTHON_VERSION}-slim} AS base

FROM ${BUILD_IMAGE:-base} AS build
USER root
RUN command -v gcc || (apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev)
RUN python3 -m venv /opt/overhand
ENV PATH=/opt/overhand/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source

# What changes least comes first, so that a rebuild is quick.
COPY pyproject.toml .
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['s3'], sep='\n')" > dependencies.txt \
    && pip install -r dependencies.txt
COPY setup.py .
COPY core/overhand_core/kernel core/overhand_core/kernel
# The kernel alone. CPPFLAGS adds to the flags that Python was built with; CFLAGS would replace them.
RUN mkdir client master proto worker && touch README.md \
    && echo 'VERSION = "0"' > core/overhand_core/__init__.py \
    && CPPFLAGS="-g0" pip install --no-deps --target /kernel . && rm -r build
COPY . .
RUN rm setup.py && pip install --no-deps . \
    && cp /kernel/overhand_core/kernel/*.so /opt/overhand/lib/python3*/site-packages/overhand_core/kernel \
    && pip install -r worker-requirements.txt -r dependencies.txt
# By these, `overhand up` tells whether to build, and which of a cluster's images are old.
ARG PROJECT DIGEST
LABEL overhand.project=$PROJECT overhand.digest=$DIGEST

FROM base
USER root
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --create-home overhand \
    && install -d -o overhand -g overhand /state /cluster /scratch /work
ENV PATH=/opt/overhand/bin:$PATH OVERHAND_IMAGE=1
USER overhand
# Where a worker's folder is empty, each task's process gets its own, and no file is left unnoticed.
WORKDIR /work
# With `--health-file /tmp/healthy`, a daemon touches that file while it is well. Without it, to be
# running is all that can be asked. Starting Python to ask would cost a busy core.
HEALTHCHECK --interval=5s --start-period=30s \
    CMD ! grep -q -e --health-file /proc/1/cmdline \
    || find /tmp/healthy -newermt '10 seconds ago' | grep -q .
CMD ["overhand", "--help"]
ARG PROJECT DIGEST
COPY --from=build /opt/overhand /opt/overhand
RUN python -c "import overhand_core.kernel.compiled" \
    || (echo "BUILD_IMAGE must have the same Python as BASE_IMAGE, at the same path." && false)
LABEL overhand.project=$PROJECT overhand.digest=$DIGEST
