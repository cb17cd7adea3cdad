"""NumPy files, opened without reading their arrays."""

import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from xarray.core import indexing

from latentda.core.errors import InputError
from latentda.readers.files import reading


class _NpyFile(xr.backends.BackendArray):
    """Mapped only while it is read, because the pages of a lasting map count as memory in use."""

    def __init__(self, path: Path, source: object, owner: object = None) -> None:
        self.path, self.owner = path.absolute(), owner
        with reading(source, "a NumPy array of numbers"):
            mapped = np.load(path, mmap_mode="r")
            self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, index: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            index,
            self.shape,
            indexing.IndexingSupport.BASIC,
            lambda at: np.array(np.load(self.path, "r")[at]),
        )

    def variable(self) -> xr.Variable:
        return xr.Variable([f"axis{i}" for i in range(len(self.shape))], indexing.LazilyIndexedArray(self))


def open_arrays(paths: Sequence[Path]) -> dict[str, xr.Variable]:
    """The arrays of .npy and .npz files by name, unread. An archive is unpacked to a temporary folder."""
    arrays = {}
    for path in paths:
        if path.suffix.lower() == ".npy":
            arrays[path.stem] = _NpyFile(path, path).variable()
            continue
        folder = tempfile.TemporaryDirectory(prefix="latentda-")  # removed along with the arrays
        with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > shutil.disk_usage(folder.name).free:
                raise InputError(f"{path} is too large to unpack in {tempfile.gettempdir()}. Set TMPDIR.")
            for name in archive.namelist():
                unpacked = Path(archive.extract(name, folder.name))
                arrays[unpacked.stem] = _NpyFile(unpacked, f"{path}, {name},", folder).variable()
    return arrays
