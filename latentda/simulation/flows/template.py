"""A template folder: listing it once, copying it for each case, and telling whether it was edited."""

import hashlib
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from latentda.core.errors import InputError

Listing = Mapping[Path, Path]
"""The source of each file and folder, by its path in a copy. A folder comes before what it holds."""


def list_template(tops: Mapping[str, Path], skip: Callable[[Path], bool] = lambda path: False) -> Listing:
    """All that is in and below `tops`, which are by their names in a copy.

    Links are followed, so that a copy has none through which a program could alter the template.
    """

    def walk(name: Path, source: Path, above: tuple[Path, ...]) -> Iterator[tuple[Path, Path]]:
        if skip(source):
            return
        if not source.exists() or source.resolve() in above:
            raise InputError(f"{source} is a link that leads nowhere, or in a circle. Mend or remove it.")
        if source.is_file():
            yield name, source
        elif source.is_dir():
            yield name, source
            for child in sorted(source.iterdir()):
                yield from walk(name / child.name, child, (*above, source.resolve()))

    return dict(entry for name, top in tops.items() for entry in walk(Path(name), top, ()))


def copy_template(listing: Listing, folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, source in listing.items():
        copy = folder / name
        if source.is_dir():
            copy.mkdir()
        else:
            shutil.copy2(source, copy)
            copy.chmod(copy.stat().st_mode | stat.S_IWUSR)  # installed examples are read-only


def digest(listing: Listing) -> str:
    """Of the files' names and contents."""
    total = hashlib.sha256()
    for name, source in listing.items():
        if source.is_file():
            with source.open("rb") as file:
                total.update(bytes(name) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
