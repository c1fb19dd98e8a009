"""Downloads and unpacks archives. Results are renamed atomically once they are complete."""

import contextlib
import errno
import gzip
import hashlib
import lzma
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from dre_jax.core.errors import UserError
from dre_jax.data.images.image_cache import get_file_identity
from dre_jax.runtime.files import hold_lock
from dre_jax.runtime.process import get_cache_directory

MAX_BYTES, MAX_FILES = 200 * 10**9, 5 * 10**6
"""The limits on the unpacked contents of one archive."""

_CORRUPT_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)

MemberFilter = Callable[[str], bool]


def _accept_all(name: str) -> bool:
    return True


@contextlib.contextmanager
def _open_staging_directory(target: Path) -> Iterator[Path]:
    """Yields a temporary directory next to `target`, and removes it on exit."""
    staging_directory = target.with_name(f".{target.name}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        staging_directory.mkdir()
        yield staging_directory
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"The disk of {target.parent} is full. Free some space, or set DRE_CACHE to a "
            "directory on another disk."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _lock_target(target: Path) -> contextlib.AbstractContextManager[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    return hold_lock(target.with_name(f".{target.name}.lock"))


def _extract_archive(
    archive: Path, directory: Path, member_filter: MemberFilter, source: str
) -> None:
    file_count = total_size = 0

    def check_member(name: str, member_size: int) -> bool:
        nonlocal file_count, total_size
        if PurePosixPath(name).is_absolute() or ".." in PureWindowsPath(name).parts:
            raise UserError(f"{source} has a member outside its directory: {name}.")
        file_count, total_size = file_count + 1, total_size + member_size
        if total_size > MAX_BYTES or file_count > MAX_FILES:
            raise UserError(f"{source} unpacks to more than 200 GB or 5 million files.")
        return member_filter(name)

    def filter_tar_member(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.data_filter(member, path) if check_member(member.name, member.size) else None

    with archive.open("rb") as file:
        header = file.read(256).lstrip()
    if header.startswith(b"<"):
        raise UserError(
            f"{source} is a web page, not an archive: the host may require a login or be over its "
            "quota. Download the archive in a browser, and set data.root to it."
        )
    try:
        if header.startswith(b"PK"):
            with zipfile.ZipFile(archive) as zip_file:
                zip_file.extractall(
                    directory,
                    [
                        member
                        for member in zip_file.infolist()
                        if check_member(member.filename, member.file_size)
                    ],
                )
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(directory, filter=filter_tar_member)
    except tarfile.FilterError as error:
        raise UserError(f"{source} has a member outside its directory: {error}.") from error
    except _CORRUPT_ARCHIVE_ERRORS as error:
        raise UserError(
            f"{source} is truncated, or is not a tar or zip archive. Download it again."
        ) from error


def unpack_archive(path: Path, member_filter: MemberFilter = _accept_all) -> Path:
    """Unpacks an archive into the cache, and returns its directory. A directory is unchanged."""
    if path.is_dir():
        return path
    if not path.is_file():
        raise UserError(f"data.root={path} does not exist. Expected a directory or an archive.")
    key = hashlib.sha256(get_file_identity(path).encode()).hexdigest()[:12]
    target = get_cache_directory() / "data" / f"{path.name.split('.')[0]}-{key}"
    with _lock_target(target):
        if not target.exists():
            print(f"Unpacking {path} to {target}", file=sys.stderr)
            with _open_staging_directory(target) as staging_directory:
                _extract_archive(path, staging_directory, member_filter, str(path))
                staging_directory.rename(target)
    return target


def download_archive(
    url: str, target: Path, size: str, member_filter: MemberFilter = _accept_all
) -> Path:
    """Downloads the archive at `url` and unpacks it to `target`, unless `target` exists."""
    import pooch
    import requests

    with _lock_target(target):
        if target.exists():
            return target
        print(f"Downloading {size} from {url} to {target}", file=sys.stderr)
        with _open_staging_directory(target) as staging_directory:
            archive = staging_directory / "archive"
            try:
                pooch.HTTPDownloader(progressbar=True, timeout=60, chunk_size=1 << 20)(
                    url, str(archive), None
                )
            except requests.RequestException as error:
                is_truncated = isinstance(error, requests.exceptions.ChunkedEncodingError)
                status = "" if error.response is None else f" (HTTP {error.response.status_code})"
                outcome = "was truncated" if is_truncated else "failed"
                raise UserError(
                    f"The download of {url} {outcome}{status}. Try again, or download the archive "
                    "another way and set data.root to it."
                ) from error
            _extract_archive(archive, staging_directory / "content", member_filter, url)
            if not (staging_directory / "content").exists():
                raise UserError(f"{url} contains none of the expected files.")
            (staging_directory / "content").rename(target)
    return target


def find_content_root(directory: Path) -> Path:
    """Descends through directories that have exactly one subdirectory, as archives often do."""
    subdirectories = [
        path
        for path in directory.iterdir()
        if path.is_dir() and not path.name.startswith((".", "__"))
    ]
    return find_content_root(subdirectories[0]) if len(subdirectories) == 1 else directory
