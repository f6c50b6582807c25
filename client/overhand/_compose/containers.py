"""What the engine holds for one Compose project."""

import contextlib
import re
from pathlib import Path
from typing import Any

import docker.errors

from overhand._cluster.compose import PROJECT_LABEL, ROLE_LABEL, engine
from overhand_core.errors import UsageError

Container = dict[str, Any]  # as `docker inspect` gives it

_LASTING_VOLUMES = {"state", "cluster"}
_SERVICES = {"master", "worker"}
_TIDYING_SECONDS = 120


class Containers:
    """A project's containers and volumes as they are at one moment, running or not."""

    def __init__(self, project: str) -> None:
        self._project = project
        ours = {"label": f"{PROJECT_LABEL}={project}"}
        self._all: list[Container] = []
        with engine() as api:
            for listed in api.containers(all=True, filters=ours):
                with contextlib.suppress(docker.errors.NotFound):
                    self._all.append(api.inspect_container(listed))
            volumes = api.volumes(filters=ours)["Volumes"] or []
        self.volumes = {
            volume["Labels"].get("com.docker.compose.volume"): volume["Name"] for volume in volumes
        }
        self.workers = self._with_role("worker")
        self.master = next(iter(self._with_role("master")), None)
        self.daemons = self._with_role("master") + self.workers

    def _with_role(self, role: str) -> list[Container]:
        wanted = {ROLE_LABEL: role, "com.docker.compose.oneoff": "False"}.items()
        return [
            container for container in self._all if wanted <= container["Config"]["Labels"].items()
        ]

    @property
    def folder(self) -> Path:
        """Where Compose was run."""
        return Path(self._masters_label("working_dir"))

    @property
    def compose_files(self) -> list[str]:
        return self._masters_label("config_files").split(",")

    def _masters_label(self, name: str) -> str:
        assert self.master
        return str(self.master["Config"]["Labels"].get(f"{PROJECT_LABEL}.{name}", ""))

    def check_are_overhands(self) -> None:
        """Compose would replace or delete another program's `worker` and `state` as readily."""
        is_new = not (self._all or self.volumes)
        is_down = not self._all and self.volumes.keys() - {"scratch"} == _LASTING_VOLUMES
        all_labels = [container["Config"]["Labels"] for container in self._all]
        has_namesake = any(
            labels.get("com.docker.compose.service") in _SERVICES and ROLE_LABEL not in labels
            for labels in all_labels
        )
        if has_namesake or not (self.daemons or is_new or is_down):
            raise UsageError(
                f"The Compose project {self._project} is not an Overhand cluster. "
                "Choose another name with --cluster compose:NAME."
            )

    def remove_leftovers(self, digest: str | None = None) -> None:
        """Remove the scratch volumes of these containers, once they are replaced or gone.

        The engine refuses to remove whatever is still in use.
        Given the digest of the image that is wanted, the project's other images go too.
        """
        with engine(_TIDYING_SECONDS) as api:
            for volume in self._scratch_volumes():
                with contextlib.suppress(docker.errors.APIError):
                    api.remove_volume(volume)
            if not digest:
                return
            for image in self._old_images(api, digest):
                with contextlib.suppress(docker.errors.APIError):
                    api.remove_image(image)

    def _scratch_volumes(self) -> set[str]:
        """The volume that workers share, and the nameless one of each 0.1.0 worker."""
        names = {self.volumes["scratch"]} if "scratch" in self.volumes else set()
        for worker in self.workers:
            for mount in worker["Mounts"]:
                is_nameless = re.fullmatch(r"[0-9a-f]{64}", mount.get("Name", ""))
                if is_nameless and mount["Destination"] == "/scratch":
                    names.add(mount["Name"])
        return names

    def _old_images(self, api: Any, digest: str) -> list[str]:
        built = api.images(filters={"label": f"overhand.project={self._project}", "dangling": True})
        # Compose names an image after its project and service, unless the file gives a name.
        named = rf"{self._project}[-_](master|worker)"
        used = {container["Config"]["Image"] for container in self.daemons}
        return [
            *(image["Id"] for image in built if image["Labels"].get("overhand.digest") != digest),
            *(name for name in used if re.fullmatch(named, name)),
        ]
