"""What `overhand up`, `scale` and `down` do."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker.errors
import filelock

from overhand._cluster import compose
from overhand._cluster.compose import engine
from overhand._display import say
from overhand_core.code.bundle import PYTHON
from overhand_core.digests import digest_of
from overhand_core.errors import ClusterError, UsageError
from overhand_core.machine import users_cache
from overhand_core.sizes import counted

from . import joining, settings, sources
from .containers import Containers
from .program import Compose
from .settings import ClusterSettings, Variables

USUAL_NAME = "overhand"


@contextlib.contextmanager
def opened(option: str | None) -> Iterator["Project"]:
    """Lock the project that is asked for, or else the project that a client would find."""
    asked = _name_asked_for(option)
    found = None if asked else compose.find()
    name = asked or (found.project if found else USUAL_NAME)
    # Two Composes at once make two networks of one name, and then no container can start.
    lock = filelock.FileLock(Path(users_cache(), "compose", f"{name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        say(f"Waiting for another `overhand up`, `scale` or `down` of the cluster {name}.")
        held = lock.acquire()
    with held:
        yield Project(name, is_asked_for=bool(asked))


@contextlib.contextmanager
def advising(advice: str, *kinds: type[BaseException]) -> Iterator[None]:
    """Add a note to any error of these kinds."""
    try:
        yield
    except kinds as error:
        error.add_note(advice)
        raise


def _name_asked_for(option: str | None) -> str | None:
    cluster = option or os.environ.get("OVERHAND_CLUSTER", "")
    # Not from .env, where it would name the Compose project of the user's own program.
    name = os.environ.get("COMPOSE_PROJECT_NAME")
    if cluster.startswith("compose:"):
        name = cluster.removeprefix("compose:")
    elif option or (cluster and not name):
        raise UsageError(
            f"{'--cluster' if option else 'OVERHAND_CLUSTER'} is {cluster}, which is not a Compose "
            f"cluster. Do without it, or say --cluster compose:{USUAL_NAME}."
        )
    if name and not re.fullmatch(r"[a-z0-9]([a-z0-9_-]*[a-z0-9])?", name):
        raise UsageError(
            f"{name!r} cannot name a cluster. Use small letters and digits, with - or _ between."
        )
    return name


class Project:
    """One Compose project. Each command prints how it has left the cluster."""

    def __init__(self, name: str, is_asked_for: bool) -> None:
        self.name = name
        self._is_asked_for = is_asked_for
        self._before = Containers(name)
        self._before.check_are_overhands()
        self._compose = Compose(name)
        self._how_to_mend = (
            f"Mend the cause and run {self.command('up')} again, or run "
            f"{self.command('down')}. Until then, the cluster remembers each variable "
            "that you do not set to another value or an empty one."
        )

    def command(self, words: str) -> str:
        """What to type. A name that was needed this time may be needed again."""
        is_implied = self.name == USUAL_NAME and not self._is_asked_for
        option = "" if is_implied else f" --cluster compose:{self.name}"
        return f"`overhand {words}{option}`"

    def up(self, workers: int | None, data: str | None) -> None:
        """Return once the workers have joined."""
        before, given = self._before, settings.given()
        wanted = settings.updated(settings.of(before), data)
        if workers is None:
            workers = len(before.workers) if before.daemons else _workers_that_fit(wanted)
        if before.were_started_in_a_clone:
            say(f"Taking over the cluster that Compose started in {before.folder}.")
            for override in before.compose_files[1:]:
                say(f"It goes on without {override}.")
        digest = self._build(wanted, given.get(settings.PYTHON_VARIABLE) or PYTHON)
        variables = self._variables(wanted, given)
        with advising(self._how_to_mend, ClusterError):
            try:
                self._compose.run(_up_to(workers), variables)
            finally:
                before.remove_leftovers(digest)
            joining.wait_for(Containers(self.name))
        self._print_size(workers)
        self._say_how_to_use()

    def _print_size(self, workers: int) -> None:
        print(f"The cluster {self.name} has {counted(workers, 'worker')}.")
        if not workers:
            print(f"Jobs will wait until you run {self.command('scale N')}.")

    def _say_how_to_use(self) -> None:
        from overhand._cluster.client import Client  # `scale` and `down` need not load gRPC.

        with Client(f"compose:{self.name}") as client:
            print(f"Dashboard: {client.dashboard()}", flush=True)
            python = client.link.describe().python
        if python != PYTHON:
            say(
                f"The cluster has Python {python} and this is {PYTHON}. Most jobs run anyway. "
                f"For the others, {client.link.locator.how_to_get_python(PYTHON)}"
            )
        if not compose.is_the_default(self.name):
            say(f"For jobs to use this cluster: export OVERHAND_CLUSTER={client.name}")

    def scale(self, workers: int) -> None:
        before, start = self._before, self.command(f"up --workers {workers}")
        if not (before.master and before.master["State"]["Running"]):
            raise ClusterError(f"No Compose cluster is running. Start one with {start}.")
        # New workers are like the old ones, whatever this shell and this folder say.
        variables = self._variables(settings.of(before), {})
        arguments = *_up_to(workers), "--no-recreate", "worker"
        if workers < len(before.workers):
            say("Waiting for the workers that leave to hand their work over.")
        advice = f"If the cluster's files or image have changed or gone, run {start}."
        with advising(advice, ClusterError, OSError):
            if before.were_started_in_a_clone:
                # Compose 1 may have named the image without knowing the project's name.
                image = before.master["Config"]["Image"]
                variables["COMPOSE_PROJECT_NAME"] = image.removesuffix("-daemon")
                self._compose.run(arguments, variables, before.folder, before.compose_files)
            else:
                self._compose.run(arguments, variables)
        before.remove_leftovers()
        with advising(self._how_to_mend, ClusterError):
            joining.wait_for(Containers(self.name))
        self._print_size(workers)

    def down(self, with_volumes: bool) -> None:
        before = self._before
        if not (before.daemons or (with_volumes and before.volumes)):
            state = "does not exist" if with_volumes else "is not running"
            print(f"The cluster {self.name} {state}.")
            return
        if with_volumes and self.name != USUAL_NAME and not self._is_asked_for:
            # The user may mean a cluster that is already down.
            raise UsageError(
                f"The cluster that is running is {self.name}. "
                f"To delete its jobs and kept work, name it: {self.command('down --volumes')}."
            )
        self._compose.run(["down", "--volumes"] if with_volumes else ["down"], {})
        before.remove_leftovers()
        if with_volumes:
            print(f"The cluster {self.name} is deleted.")
        else:
            print(
                f"The cluster {self.name} is down. "
                f"Its jobs and kept work are there for the next {self.command('up')}."
            )

    def _variables(self, chosen: ClusterSettings, given: Variables) -> Variables:
        label = {"OVERHAND_SETTINGS": chosen.label()}
        return chosen.variables | settings.aws(self._before, given) | label

    def _build(self, chosen: ClusterSettings, python: str) -> str:
        """Build the image unless it is up to date, and return its digest."""
        listed = Path(chosen.requirements)
        files = sources.build_context(listed.read_bytes() if listed.is_file() else b"")
        bases = {name: value for name, value in chosen.variables.items() if name in settings.IMAGES}
        # With the ids, because the user may have built a base again under the same name.
        base_ids = {name: [image, _image(image).get("Id")] for name, image in bases.items()}
        digest = digest_of(files, [python, base_ids])
        labels = _image(f"{self.name}-daemon").get("Config", {}).get("Labels") or {}
        if labels.get("overhand.digest") == digest:
            return digest
        say("Building the image. The first time, this takes some minutes.")
        for name, image in sorted(bases.items()):
            say(f"  {name} is {image}.")
        if chosen.requirements:
            say(f"  {listed} {'lists its packages' if listed.is_file() else 'is gone'}.")
        variables = chosen.variables | {settings.PYTHON_VARIABLE: python, "OVERHAND_DIGEST": digest}
        advice = (
            "The image was not built, so the cluster is as it was. The build downloads "
            "a base image, gcc and Python packages. If one is out of reach, set BASE_IMAGE "
            "to a Debian image that you have, with Python, gcc and your settings for pip."
        )
        with (
            tempfile.TemporaryDirectory(prefix="overhand-") as folder,
            advising(advice, ClusterError),
        ):
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._compose.run(["build", "--force-rm", "master"], variables, Path(folder))
        return digest


def _workers_that_fit(chosen: ClusterSettings) -> int:
    with engine() as api:
        info = api.info()
    return settings.workers_that_fit(chosen.variables, info["NCPU"], info["MemTotal"])


def _image(name: str) -> dict[str, Any]:
    """An image as `docker inspect` gives it. Empty if the engine lacks it, or refuses the name."""
    with engine() as api:
        try:
            return dict(api.inspect_image(name))
        except docker.errors.APIError:
            return {}


def _up_to(workers: int) -> tuple[str, ...]:
    return "up", "--detach", "--no-build", "--scale", f"worker={workers}"
