"""What the engine holds for one Compose project."""

import contextlib
from pathlib import Path
from typing import Any

import docker.errors

from overhand._cluster.compose import PROJECT_LABEL, ROLE_LABEL, SETTINGS_LABEL, engine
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
        labels = self.masters_labels = self.master["Config"]["Labels"] if self.master else {}
        self.were_started_in_a_clone = bool(self.master) and not labels.get(SETTINGS_LABEL)
        self.folder = Path(labels.get(f"{PROJECT_LABEL}.working_dir", ""))  # where Compose was run
        self.compose_files = labels.get(f"{PROJECT_LABEL}.config_files", "").split(",")

    def _with_role(self, role: str) -> list[Container]:
        wanted = {ROLE_LABEL: role, "com.docker.compose.oneoff": "False"}.items()
        return [
            container for container in self._all if wanted <= container["Config"]["Labels"].items()
        ]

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
        """Remove the workers' scratch volume, unless the engine refuses because it is in use.

        Given the digest of the image that is wanted, the project's other images go too.
        """
        with engine(_TIDYING_SECONDS) as api:
            if "scratch" in self.volumes:
                with contextlib.suppress(docker.errors.APIError):
                    api.remove_volume(self.volumes["scratch"])
            replaced = {"label": f"overhand.project={self._project}", "dangling": True}
            for image in api.images(filters=replaced):
                if digest and image["Labels"].get("overhand.digest") != digest:
                    with contextlib.suppress(docker.errors.APIError):
                        api.remove_image(image["Id"])
