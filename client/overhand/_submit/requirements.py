"""The packages that a user asks for by name: in `requirements`, or in a script's PEP 723 block."""

import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from overhand_core.errors import UsageError, short
from overhand_core.packages import environment

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

_BLOCK = re.compile(r"^# /// script\r?\n((?:#(?: .*)?\r?\n)+)# ///\r?$", re.MULTILINE)
# In place of an address, for what the block has uv take from elsewhere than the usual index.
UV_SOURCE = "uv:source"
# `overhand run` imports the file that it is given, which is thus not __main__.
_files_run: list[str] = []


def checked(given: Any) -> tuple[str, ...]:
    """The setting, with each entry as PEP 508 writes it."""
    if given is None or given == () or inspect.isroutine(given):
        return ()
    parsed = _all_parsed(given, "requirements")
    for requirement in parsed:
        address = urlsplit(requirement.url or "")
        if "@" in address.netloc and "http" in address.scheme:
            raise UsageError(
                f"In requirements, the address of {requirement.name} has a user's name or "
                "password, which would go to the workers with the job's code. Put those in "
                "~/.netrc."
            )
    return tuple(sorted(map(str, parsed)))


def _all_parsed(given: Any, title: str) -> list["Requirement"]:
    """Overhand itself is left out, since the workers are that."""
    if not isinstance(given, list | tuple | set | frozenset):
        raise UsageError(f'{title} must be a list such as ["numpy==2.4.6"], not {short(given)}.')
    parsed = (_parsed(entry, title) for entry in given)
    return [
        requirement for requirement in parsed if environment.normal(requirement.name) != "overhand"
    ]


def _parsed(given: Any, title: str) -> "Requirement":
    from packaging.requirements import Requirement  # It is slow to import.
    from packaging.utils import parse_wheel_filename

    try:
        text = os.fspath(given)
        if text.endswith(".whl") and not re.search(r"@\s*\w+:|://", text):
            path = Path(text).expanduser().absolute()
            text = f"{parse_wheel_filename(path.name)[0]} @ {path.as_uri()}"
        requirement = Requirement(text)
        urlsplit(requirement.url or "")
    except (TypeError, ValueError):
        shown = short(without_passwords(given) if isinstance(given, str) else given)
        raise UsageError(
            f'{title} has {shown}, which is neither a name with any version, as in "numpy==2.4.6", '
            'nor a wheel, as in "dist/tools-1.0-py3-none-any.whl" or "tools @ https://...whl".'
        ) from None
    return requirement


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://****@", text)


def allows(specifier: "SpecifierSet", version: str) -> bool:
    """A pre-release will do, since it is installed already. So will a system's odd version."""
    try:
        return not specifier or specifier.contains(version, prereleases=True)
    except ValueError:
        return True


def is_wheel(url: str) -> bool:
    return urlsplit(url).path.endswith(".whl")


def note_file_run(path: str) -> None:
    _files_run.append(path)


def of_the_script() -> tuple[str, ...]:
    main = getattr(sys.modules["__main__"], "__file__", None)
    paths = [path for path in (main, *_files_run) if path and os.path.isfile(path)]
    return tuple(requirement for path in paths for requirement in _declared_in(path))


def _declared_in(path: str) -> tuple[str, ...]:
    if not (block := _BLOCK.search(Path(path).read_text("utf-8-sig", "replace"))):
        return ()
    import tomllib

    title = f"the script block of {os.path.basename(path)}"
    try:
        declared = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{title[0].upper()}{title[1:]} is not TOML: {error}.") from None
    sources = declared.get("tool", {}).get("uv", {}).get("sources", {})
    parsed = _all_parsed(declared.get("dependencies", []), title)
    for requirement in parsed:
        if environment.normal(requirement.name) in map(environment.normal, sources):
            requirement.url = UV_SOURCE
    return tuple(map(str, parsed))


def without_block(source: str) -> str:
    """The block can hold an index's password, and is of no use to a worker."""
    if "# /// script" not in source:
        return source
    return _BLOCK.sub(lambda block: re.sub(r".+", "#", block[0]), source)


def unmet_here(requirements: Iterable[str]) -> Iterator[str]:
    """A phrase for each that this process's own packages do not satisfy."""
    for requirement in (_parsed(entry, "requirements") for entry in requirements):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        wanted = f"{requirement.name}{requirement.specifier}"
        metadata = environment.metadata_in(sys.path).get(environment.normal(requirement.name))
        if not metadata:
            yield f"{wanted} is not installed"
        elif not allows(requirement.specifier, version := environment.version_at(metadata)):
            yield f"{wanted} is wanted and {version} is installed"
