"""One run of a command: where it writes, and what produced its results."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from latentda.core.errors import InputError
from latentda.core.writing import refuse_to_replace


@dataclass(frozen=True)
class Job:
    command: str
    own_folder: str
    subfolder: str | None
    """In a sweep, this job's name."""
    sweep: str | None
    config: Any
    yaml: str

    def folder(self, *results: str) -> Path:
        """The folder `out`, after checking that none of the files `results` would be replaced."""
        out = self.config["out"]
        folder = Path(self.own_folder) if out is None else Path(out).expanduser() / (self.subfolder or "")
        if folder.is_file():
            raise InputError(f"{folder} is a file, but {self.command} writes a folder. Choose another out=.")
        for name in results:
            refuse_to_replace(folder / name, self.config["overwrite"])
        return folder

    def file(self, default: str) -> Path:
        """The file `out`. In a sweep, `fields.nc` becomes `fields/0/fields.nc`."""
        out = self.config["out"]
        if out is None or not Path(out).suffix:
            return self.folder(default) / default
        path = Path(out).expanduser()
        if path.suffix.lower() != Path(default).suffix:
            raise InputError(f"out is {out}, but {self.command} writes a {Path(default).suffix} file.")
        if self.subfolder is not None:
            path = path.with_suffix("") / self.subfolder / path.name
        refuse_to_replace(path, self.config["overwrite"])
        return path

    def provenance(self) -> dict[str, str]:
        model = {"Model": str(self.config["model"])} if self.config.get("model") else {}
        return {
            "Command": f"latentda {self.command}",
            "Version": version("latentda"),
            **model,
            "Configuration": self.yaml,
        }
