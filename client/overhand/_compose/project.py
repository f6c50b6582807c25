"""What `overhand up`, `scale` and `down` do."""

import os
import re
import sys
import tempfile
from pathlib import Path

import docker.errors

from overhand._cluster import compose
from overhand._cluster.compose import engine
from overhand._display import say
from overhand_core.errors import ClusterError, UsageError

from . import joining, settings, sources
from .containers import Containers
from .program import Compose
from .settings import Settings

USUAL_NAME = "overhand"
OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def chosen_name(option: str | None) -> str:
    """The one that is asked for, or else the one that a client would find."""
    cluster = option or os.environ.get("OVERHAND_CLUSTER", "")
    name = settings.given().get("COMPOSE_PROJECT_NAME")
    if cluster.startswith("compose:"):
        name = cluster.removeprefix("compose:")
    elif option or (cluster and not name):
        raise UsageError(
            f"{'--cluster' if option else 'OVERHAND_CLUSTER'} is {cluster}, which is not a Compose "
            f"cluster. Do without it, or say --cluster compose:{USUAL_NAME}."
        )
    if not name:
        running = compose.find()
        return running.project if running else USUAL_NAME
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]*[a-z0-9])?", name):
        raise UsageError(
            f"{name!r} cannot name a cluster. Use small letters and digits, with - or _ between."
        )
    return name


class Project:
    def __init__(self, name: str) -> None:
        self.name = name
        self._before = Containers(name)
        self._before.check_are_overhands()
        self._compose = Compose(name)

    def command(self, words: str) -> str:
        option = "" if self.name == USUAL_NAME else f" --cluster compose:{self.name}"
        return f"`overhand {words}{option}`"

    def up(self, workers: int | None, data: str | None) -> int:
        """Return the number of workers, once they have joined."""
        before, given = self._before, settings.given()
        wanted = settings.updated(settings.of(before), data)
        if workers is None:
            workers = len(before.workers) if before.daemons else self._that_fit(wanted)
        if self._is_a_clones():
            say(f"Taking over the cluster that Compose started in {before.folder}.")
        digest = self._build(wanted, given.get(settings.PYTHON) or OWN_PYTHON)
        variables = self._variables(wanted, given)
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
            if self._is_a_clones():
                folder, files = before.folder, before.compose_files
                # Compose 1 may have named the image without knowing the project's name.
                image = before.master["Config"]["Image"]
                variables["COMPOSE_PROJECT_NAME"] = image.removesuffix("-daemon")
                self._compose.run_in_clone(
                    *arguments, variables=variables, folder=folder, files=files
                )
            else:
                self._compose.run(*arguments, variables=variables)
        except (ClusterError, OSError) as error:
            again = self.command(f"up --workers {workers}")
            error.add_note(f"If the cluster's files or image have changed or gone, run {again}.")
            raise
        finally:
            before.remove_leftovers()
        joining.wait_for(Containers(self.name))

    def down(self, with_volumes: bool) -> bool:
        """Return whether there was anything to remove."""
        before = self._before
        if not (before.daemons or (with_volumes and before.volumes)):
            return False
        self._compose.run("down", *(["--volumes"] if with_volumes else []), variables={})
        before.remove_leftovers()
        return True

    def _is_a_clones(self) -> bool:
        master = self._before.master
        return bool(master and not master["Config"]["Labels"].get(compose.SETTINGS_LABEL))

    def _variables(self, chosen: Settings, given: dict[str, str]) -> dict[str, str]:
        label = {"OVERHAND_SETTINGS": chosen.label()}
        return chosen.variables | settings.aws(self._before, given) | label

    def _that_fit(self, chosen: Settings) -> int:
        with engine() as api:
            info = api.info()
        return settings.workers_that_fit(chosen.variables, info["NCPU"], info["MemTotal"])

    def _build(self, chosen: Settings, python: str) -> str:
        """Unless the image is up to date. Return its digest."""
        listed = Path(chosen.requirements)
        files = sources.build_context(listed.read_bytes() if listed.is_file() else b"")
        digest = sources.digest(files, [python, *map(chosen.variables.get, settings.IMAGES)])
        if self._digest_of_image() == digest:
            return digest
        packages = f", with {listed}" if listed.is_file() else ""
        say(f"Building the image{packages}. The first time, this takes some minutes.")
        variables = chosen.variables | {settings.PYTHON: python, "OVERHAND_DIGEST": digest}
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            sources.write(files, Path(folder))
            try:
                self._compose.run(
                    "build", "--force-rm", "master", variables=variables, folder=Path(folder)
                )
            except ClusterError as error:
                error.add_note(
                    "The image was not built, so the cluster is as it was. If Docker Hub is out "
                    "of reach, set BASE_IMAGE to a Debian image with Python that you have."
                )
                raise
        return digest

    def _digest_of_image(self) -> str | None:
        with engine() as api:
            try:
                labels = api.inspect_image(f"{self.name}-daemon")["Config"]["Labels"]
            except docker.errors.ImageNotFound:
                return None
        return (labels or {}).get("overhand.digest")


def _up_to(workers: int) -> tuple[str, ...]:
    return "up", "--detach", "--no-build", "--scale", f"worker={workers}"
