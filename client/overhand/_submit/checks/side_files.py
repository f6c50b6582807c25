"""The files that a job names in `files`."""

from pathlib import Path
from typing import Any

from overhand._results.temporary import folder_for
from overhand_core.errors import UsageError, short
from overhand_core.files import filesystem


class SideFiles(dict[str, Path]):
    """Local paths by base name. A remote one is fetched now, so that all tasks see one version."""

    def __init__(self, given: Any) -> None:
        try:
            listed = [given] if isinstance(given, str | Path) else given
            names = [filesystem.path_of(path) for path in listed]
        except TypeError:
            raise UsageError(f"files must be a list of paths, not {short(given)}.") from None
        for source in dict.fromkeys(names):
            name = (
                filesystem.without_secrets(source) if filesystem.is_on_the_web(source) else source
            )
            try:
                path = self._on_disk(source)
            except FileNotFoundError:
                raise UsageError(f"The side file {name} does not exist.") from None
            except OSError as error:
                raise UsageError(
                    f"The side file {name} cannot be read: {error.strerror}."
                ) from None
            if not path.is_file():
                raise UsageError(f"The side file {name} is not a file.")
            if not self.setdefault(path.name, path.absolute()).samefile(path):
                raise UsageError(
                    f"Two side files are called {path.name}: {self[path.name]} and {name}."
                )

    def _on_disk(self, source: str) -> Path:
        if filesystem.is_remote(source):
            return filesystem.download(source, folder_for(self))
        if not filesystem.exists(source):
            raise FileNotFoundError
        return Path(source)
