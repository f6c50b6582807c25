"""Small wheels, an index that serves them, and Pythons that have only what a test gives them."""

import base64
import functools
import hashlib
import http.server
import json
import os
import subprocess
import sysconfig
import textwrap
import threading
import venv
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import sys_tags

from overhand._packages.installed import Catalogue
from overhand_core.packages.environment import normal

from .tools import ROOT

THIS_PLATFORM = str(next(tag for tag in sys_tags() if not tag.platform.startswith("linux_")))
A_MAC = "cp311-abi3-macosx_14_0_arm64"
_SOURCES = [str(ROOT / name) for name in ("client", "core", "master", "proto", "worker")]


def files_of(name, version, requires=(), tag="py3-none-any", code="", more=None):
    """Of a package whose module knows its version."""
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(more or {}),
    }
    lines = [f"{path},sha256={_hash(text)},{len(text)}\n" for path, text in files.items()]
    return files | {f"{info}/RECORD": "".join([*lines, f"{info}/RECORD,,\n"])}


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def write_files(folder, files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def make_wheel(folder, name, version, requires=(), tag="py3-none-any", **contents):
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for member, text in files_of(name, version, requires, tag, **contents).items():
            wheel.writestr(member, text)
    return path


@functools.cache
def _files_to_borrow(*names):
    installed, waiting, seen, paths = Catalogue().by_name, list(names), set(), set()
    while waiting:
        requirement = Requirement(waiting.pop())
        if (name := normal(requirement.name)) in seen or name not in installed:
            continue
        seen.add(name)
        package, facts = installed[name], {"extra": next(iter(requirement.extras), "")}
        waiting += (str(n) for n in package.requires if not n.marker or n.marker.evaluate(facts))
        tops = {path.partition("/")[0] for path in package.files} - {"bin", "__pycache__"}
        paths |= {package.metadata} if name == "overhand" else {Path(package.site, t) for t in tops}
    return paths


class Python:
    """A virtual environment with Overhand, what that needs, and packages of the tests' own."""

    def __init__(self, folder, *borrowed):
        venv.create(folder, symlinks=True)
        self.program = folder / "bin/python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (self.site / "overhand.pth").write_text("\n".join(_SOURCES))
        for path in _files_to_borrow("overhand", *borrowed):
            (self.site / path.name).symlink_to(path)

    def install(self, name, version, *arguments, installer="pip", url=None, **options):
        """As an installer would leave it."""
        files, info = files_of(name, version, *arguments, **options), f"{name}-{version}.dist-info"
        files[f"{info}/INSTALLER"] = installer
        if url:
            files[f"{info}/direct_url.json"] = url
        write_files(self.site, files)

    def install_editable(self, name, project, headers=""):
        info, url = (
            f"{name}-5.0.dist-info",
            {"url": project.as_uri(), "dir_info": {"editable": True}},
        )
        files = {
            f"{info}/METADATA": f"Name: {name}\nVersion: 5.0\n{headers}",
            f"{info}/direct_url.json": json.dumps(url),
            f"{info}/INSTALLER": "pip",
            f"{info}/RECORD": f"{name}.pth,,\n",
            f"{name}.pth": str(project),
        }
        write_files(self.site, files)

    def variables(self, **more):
        kept = (name for name in os.environ if not name.startswith(("PIP_", "UV_", "PYTHONPATH")))
        return {name: os.environ[name] for name in kept} | {"PIP_CONFIG_FILE": os.devnull} | more

    def run(self, *arguments, cwd=None, **variables):
        return subprocess.run(
            [self.program, *arguments],
            cwd=cwd,
            env=self.variables(**{name: str(value) for name, value in variables.items()}),
            capture_output=True,
            text=True,
        )


def add_worker(daemons, python, *options, **popen):
    program = [python.program, "-P", "-m", "overhand_worker"]
    # Nothing answers at that address, so a worker that tried to fetch would fail.
    variables = python.variables(PIP_INDEX_URL="http://127.0.0.1:9")
    return daemons.worker(*options, program=program, env=variables, **popen)


class Index(http.server.ThreadingHTTPServer):
    """Serves a folder of wheels to those who have its password, and notes what they ask for."""

    PASSWORD = "hunter2-of-the-index"

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.asked = folder, []
        self.url = f"http://ada:{self.PASSWORD}@127.0.0.1:{self.server_port}/simple"
        # Shutting down waits for a poll, which by default comes twice a second.
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        secret = base64.b64encode(f"ada:{Index.PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {secret}":
            return self.send_error(401)
        kind, name = self.path.strip("/").split("/")
        self.server.asked.append(name)
        if kind == "simple":
            names = (path.name for path in self.server.folder.glob(f"{name}-*"))
            body = "".join(f'<a href="/files/{file}">{file}</a>' for file in names).encode()
        else:
            body = (self.server.folder / name).read_bytes()
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if kind == "simple" else "application/zip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


PROGRAM = """
import json, sys
import overhand
{top}

def work(item):
{body}

if __name__ == "__main__":
    {driver}
    items = overhand.from_items([0]).map(work).with_settings(**{settings!r})
    print(json.dumps(list(items)[0]))
"""


class User:
    """With a Python, an index and a folder of their own."""

    def __init__(self, folder, daemons, index, *borrowed):
        self.folder, self.daemons, self.index = folder, daemons, index
        self.python = Python(folder / "venv", "pip", *borrowed)
        self.install = self.python.install

    def publish(self, *arguments, **options):
        return make_wheel(self.index.folder, *arguments, **options)

    def variables(self):
        return {
            "OVERHAND_CLUSTER": str(self.daemons.connection_file),
            "PIP_INDEX_URL": self.index.url,
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }

    def write(self, body, top="", driver="pass", name="job.py", **settings):
        body = textwrap.indent(body, "    ")
        program = PROGRAM.format(top=top, body=body, driver=driver, settings=settings)
        write_files(self.folder / "work", {name: program})

    def run(self, body, variables=(), **parts):
        self.write(body, **parts)
        variables = self.variables() | dict(variables)
        return self.python.run("job.py", cwd=self.folder / "work", **variables)

    def start(self, body, name, **parts):
        self.write(body, name=name, **parts)
        return subprocess.Popen(
            [self.python.program, name],
            cwd=self.folder / "work",
            env=self.python.variables(**self.variables()),
            stdout=subprocess.PIPE,
        )

    def answer(self, body, **parts):
        finished = self.run(body, **parts)
        assert (finished.returncode, finished.stderr) == (0, "")
        return json.loads(finished.stdout)

    def refusal(self, body, **parts):
        jobs = len(self.daemons.client.jobs())
        finished = self.run(body, **parts)
        assert "overhand.UsageError" in finished.stderr, finished.stdout + finished.stderr
        assert len(self.daemons.client.jobs()) == jobs
        return finished.stderr.partition("overhand.UsageError")[2]
