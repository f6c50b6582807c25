"""What `overhand up`, `scale` and `down` do."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker.errors
import filelock

from overhand._cluster import compose
from overhand._cluster.compose import engine
from overhand._display import say
from overhand_core.errors import ClusterError, UsageError
from overhand_core.machine import users_cache

from . import joining, settings, sources
from .containers import Containers
from .program import Compose
from .settings import Settings

USUAL_NAME = "overhand"
OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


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
    def __init__(self, name: str, is_asked_for: bool) -> None:
        self.name = name
        self._is_asked_for = is_asked_for
        self._before = Containers(name)
        self._before.check_are_overhands()
        self._compose = Compose(name)

    def command(self, words: str) -> str:
        """What to type. A name that was needed this time may be needed again."""
        is_implied = self.name == USUAL_NAME and not self._is_asked_for
        option = "" if is_implied else f" --cluster compose:{self.name}"
        return f"`overhand {words}{option}`"

    def up(self, workers: int | None, data: str | None) -> int:
        """Return the number of workers, once they have joined."""
        before, given = self._before, settings.given()
        wanted = settings.updated(settings.of(before), data)
        if workers is None:
            workers = len(before.workers) if before.daemons else self._workers_that_fit(wanted)
        if self._was_started_in_a_clone():
            say(f"Taking over the cluster that Compose started in {before.folder}.")
            for override in before.compose_files[1:]:
                say(f"It goes on without {override}.")
        digest = self._build(wanted, given.get(settings.PYTHON) or OWN_PYTHON)
        variables = self._variables(wanted, given)
        with self._advice_on_failure():
            try:
                self._compose.run(*_up_to(workers), variables=variables)
            finally:
                before.remove_leftovers(digest)
            joining.wait_for(Containers(self.name))
        return workers

    def scale(self, workers: int) -> None:
        before = self._before
        if not (before.master and before.master["State"]["Running"]):
            start = self.command(f"up --workers {workers}")
            raise ClusterError(f"No Compose cluster is running. Start one with {start}.")
        # New workers are like the old ones, whatever this shell and this folder say.
        variables = self._variables(settings.of(before), {})
        arguments = *_up_to(workers), "--no-recreate", "worker"
        if workers < len(before.workers):
            say("Waiting for the workers that leave to hand their work over.")
        try:
            if self._was_started_in_a_clone():
                folder, files = before.folder, before.compose_files
                # Compose 1 may have named the image without knowing the project's name.
                image = before.master["Config"]["Image"]
                variables["COMPOSE_PROJECT_NAME"] = image.removesuffix("-daemon")
                self._compose.run(*arguments, variables=variables, folder=folder, files=files)
            else:
                self._compose.run(*arguments, variables=variables)
        except (ClusterError, OSError) as error:
            again = self.command(f"up --workers {workers}")
            error.add_note(f"If the cluster's files or image have changed or gone, run {again}.")
            raise
        finally:
            before.remove_leftovers()
        with self._advice_on_failure():
            joining.wait_for(Containers(self.name))

    def down(self, with_volumes: bool) -> bool:
        """Return whether there was anything to remove."""
        before = self._before
        if not (before.daemons or (with_volumes and before.volumes)):
            return False
        if with_volumes and self.name != USUAL_NAME and not self._is_asked_for:
            # The user may mean a cluster that is already down.
            raise UsageError(
                f"The cluster that is running is {self.name}. "
                f"To delete its jobs and kept work, name it: {self.command('down --volumes')}."
            )
        options = ["--volumes"] if with_volumes else []
        self._compose.run("down", *options, variables={})
        before.remove_leftovers()
        return True

    @contextlib.contextmanager
    def _advice_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            error.add_note(
                f"Mend the cause and run {self.command('up')} again, or run "
                f"{self.command('down')}. Until then, the cluster remembers each variable "
                "that you do not set to another value or an empty one."
            )
            raise

    def _was_started_in_a_clone(self) -> bool:
        master = self._before.master
        return bool(master and not master["Config"]["Labels"].get(compose.SETTINGS_LABEL))

    def _variables(self, chosen: Settings, given: dict[str, str]) -> dict[str, str]:
        label = {"OVERHAND_SETTINGS": chosen.label()}
        return chosen.variables | settings.aws(self._before, given) | label

    def _workers_that_fit(self, chosen: Settings) -> int:
        with engine() as api:
            info = api.info()
        return settings.workers_that_fit(chosen.variables, info["NCPU"], info["MemTotal"])

    def _build(self, chosen: Settings, python: str) -> str:
        """Build the image unless it is up to date, and return its digest."""
        listed = Path(chosen.requirements)
        files = sources.build_context(listed.read_bytes() if listed.is_file() else b"")
        bases = {name: value for name, value in chosen.variables.items() if name in settings.IMAGES}
        # With the ids, because the user may have built a base again under the same name.
        arguments = [
            f"{name}={image} {_image(image).get('Id')}" for name, image in sorted(bases.items())
        ]
        digest = sources.digest(files, [python, *arguments])
        labels = _image(f"{self.name}-daemon").get("Config", {}).get("Labels") or {}
        if labels.get("overhand.digest") == digest:
            return digest
        say("Building the image. The first time, this takes some minutes.")
        for name, image in sorted(bases.items()):
            say(f"  {name} is {image}.")
        if chosen.requirements:
            say(f"  {listed} {'lists its packages' if listed.is_file() else 'is gone'}.")
        variables = chosen.variables | {settings.PYTHON: python, "OVERHAND_DIGEST": digest}
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            sources.write(files, Path(folder))
            try:
                self._compose.run(
                    "build", "--force-rm", "master", variables=variables, folder=Path(folder)
                )
            except ClusterError as error:
                error.add_note(
                    "The image was not built, so the cluster is as it was. The build downloads "
                    "a base image, gcc and Python packages. If one is out of reach, set BASE_IMAGE "
                    "to a Debian image that you have, with Python, gcc and your settings for pip."
                )
                raise
        return digest


def _image(name: str) -> dict[str, Any]:
    """An image as `docker inspect` gives it. Empty if the engine lacks it, or refuses the name."""
    with engine() as api:
        try:
            return dict(api.inspect_image(name))
        except docker.errors.APIError:
            return {}


def _up_to(workers: int) -> tuple[str, ...]:
    return "up", "--detach", "--no-build", "--scale", f"worker={workers}"
