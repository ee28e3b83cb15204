"""The file that holds a fit: netCDF, written whole or not at all, and sealed with a checksum."""

import hashlib
import io
import json
import os
import secrets
import shutil
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from numpy.typing import NDArray

FORMAT_VERSION = 2

Arrays: TypeAlias = dict[str, NDArray[Any]]

# The seal follows the netCDF data, where readers ignore it. It can thus be checked before HDF5
# parses anything, which on a damaged file may crash, hang or return wrong numbers.
_MARK = b"\nbayesmean sha256 "
_SEAL_BYTES = len(_MARK) + 64
_CHUNK_BYTES = 1 << 24
_NETCDF_TYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}


def write(path: str | os.PathLike[str], contents: object, arrays: Arrays) -> None:
    """Write JSON values and named arrays. A file that is replaced passes on its permissions."""
    import h5netcdf

    target = _destination(path)
    # HDF5 never meets the disk: after a failed write it takes the interpreter down as it closes.
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as netcdf:
        netcdf.attrs["format"] = "bayesmean fit"
        netcdf.attrs["format_version"] = FORMAT_VERSION
        netcdf.attrs["contents"] = json.dumps(contents, allow_nan=False)
        for name, array in arrays.items():
            # A group inherits its parents' dimensions, so each is named for its whole path.
            dims = tuple(f"{name.strip('/').replace('/', '_')}_{k}" for k in range(array.ndim))
            dtype = kind if (kind := array.dtype.str[1:]) in _NETCDF_TYPES else "f8"
            netcdf.create_variable(name, dims, data=array.astype(dtype, copy=False))
    image.write(_seal(image, image.seek(0, os.SEEK_END)))
    _replace(target, image.getbuffer())


def read(path: str | os.PathLike[str]) -> tuple[int, Any, Arrays]:
    """The format version and what `write` was given, if the file is intact and not too new."""
    import h5netcdf

    source = Path(path).expanduser()
    with source.open("rb") as file:
        _check_seal(file, str(source))
        with h5netcdf.File(file, "r") as netcdf:
            if (version := int(netcdf.attrs["format_version"])) > FORMAT_VERSION:
                raise ValueError(
                    f"{str(source)!r} has format version {version}, and this bayesmean reads up "
                    f"to version {FORMAT_VERSION}. Upgrade bayesmean."
                )
            return version, json.loads(netcdf.attrs["contents"]), _variables(netcdf)


def _destination(path: str | os.PathLike[str]) -> Path:
    """The file to replace, behind any links. A rename alone would replace too much."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r}. Create it first.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{str(target)!r} is not a file. Give a file name, such as 'fit.nc'.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"{str(target)!r} cannot be written to. Save under another path.")
    return target


def _replace(target: Path, data: memoryview) -> None:
    """Write a draft beside the target, where it inherits what the target would, and rename it."""
    draft, replacing = target.with_name(f".bayesmean-{secrets.token_hex(8)}"), target.exists()
    opener = partial(os.open, mode=0o600 if replacing else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            if replacing:
                _pass_on_access(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _pass_on_access(old: Path, new: Path) -> None:
    """Give a new file the group, permissions and owner of an old one, as far as this user may."""
    wanted, found = old.stat(), new.stat()
    if found.st_gid != wanted.st_gid:
        with suppress(OSError):
            os.chown(new, -1, wanted.st_gid)
    shutil.copystat(old, new)
    if new.stat().st_gid != wanted.st_gid:  # another group gets no more than everyone had
        new.chmod(wanted.st_mode & ~stat.S_IRWXG | (wanted.st_mode & stat.S_IRWXO) << 3)
    if found.st_uid != wanted.st_uid:
        with suppress(OSError):
            os.chown(new, wanted.st_uid, -1)


def _seal(file: BinaryIO, length: int) -> bytes:
    """The seal for the first ``length`` bytes, after which the file is left positioned."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, length - start)))
    return _MARK + digest.hexdigest().encode()


def _check_seal(file: BinaryIO, name: str) -> None:
    length = file.seek(max(file.seek(0, os.SEEK_END) - _SEAL_BYTES, 0))
    found = file.read()
    if not found.startswith(_MARK):
        raise ValueError(
            f"{name!r} is not a file from fit.save, or it has been cut short or rewritten. Use "
            "another copy. Results of fit.sample are read with arviz.from_netcdf."
        )
    if found != _seal(file, length):
        raise ValueError(f"{name!r} is damaged: its checksum does not match. Use another copy.")


def _variables(group: Any) -> Arrays:
    arrays = {variable.name: variable[...] for variable in group.variables.values()}
    for child in group.groups.values():
        arrays |= _variables(child)
    return arrays
