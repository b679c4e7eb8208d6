"""Downloading datasets that need no authentication."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock
from tqdm import tqdm

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.common.files import compute_digest

ARCHIVES = {
    "coco": (  # S3 bucket URLs, because images.cocodataset.org has no valid TLS
        "https://s3.amazonaws.com/images.cocodataset.org/annotations/annotations_trainval2017.zip",
        "https://s3.amazonaws.com/images.cocodataset.org/zips/train2017.zip",
    ),
    "hit_uav": (
        "https://github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset"
        "/releases/download/v1.2.1/HIT-UAV.zip",
    ),
    "msrs": (
        "https://github.com/Linfeng-Tang/MSRS/archive/refs/heads/main.zip",
        "https://github.com/Lele-3/MSRS-detection-label/archive/HEAD.zip",
    ),
}
_TIMEOUT_SECONDS = 60


def _resolve_urls(entries: Sequence[str]) -> list[str]:
    for entry in entries:
        if entry not in ARCHIVES and not entry.startswith(("http://", "https://")):
            choices = format_suggestion(entry, ARCHIVES)
            raise CmstError(f"Cannot download '{entry}'. {choices} A ZIP URL is also valid.")
    return [url for entry in entries for url in ARCHIVES.get(entry, (entry,))]


def _download_archive(url: str, archive: Path) -> None:
    """Download `url`, resuming a partial download if the remote file is unchanged."""
    part = archive.with_suffix(".part")
    version = archive.with_suffix(".version")
    headers = {}
    if part.exists() and version.exists():
        headers["Range"] = f"bytes={part.stat().st_size}-"
        if validator := version.read_text():
            headers["If-Range"] = validator
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if not headers or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        part.replace(archive)  # the partial file is complete
        return
    is_resumed = response.status == HTTPStatus.PARTIAL_CONTENT
    with response, part.open("ab" if is_resumed else "wb") as file:
        version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
        offset = file.tell()
        total = None if response.length is None else offset + response.length
        name = url.rpartition("/")[2]
        with tqdm.wrapattr(file, "write", total, desc=name, initial=offset, delay=2) as output:
            shutil.copyfileobj(response, output)
        if total not in (None, file.tell()):
            raise ConnectionError(f"the connection ended after {file.tell():,} of {total:,} bytes")
    part.replace(archive)


def _extract_archive(url: str, archive: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as contents:
            size = sum(member.file_size for member in contents.infolist())
            if size > shutil.disk_usage(archive).free:
                raise CmstError(f"Extracting {url} needs {size:,} bytes. Free some disk space.")
            contents.extractall(directory)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise CmstError(f"Response from {url} is not a valid ZIP archive: {error}.") from error


def _has_content(directory: Path) -> bool:
    return directory.is_file() or any(directory.glob("*"))


def download_dataset(entries: Sequence[str], directory: Path) -> None:
    """Extract the datasets or URLs in `entries` to `directory`, unless it has content.

    Files are staged in a sibling directory, which is renamed once it is complete.
    """
    urls = _resolve_urls(entries)
    if not urls or _has_content(directory):
        return
    staging_directory = directory.with_name(f".{directory.name}.download")
    archives = {url: staging_directory / f"{compute_digest(url)}.zip" for url in urls}
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{staging_directory}.lock"):
            if _has_content(directory):
                return
            staging_directory.mkdir(exist_ok=True)
            for url, archive in archives.items():
                if not archive.exists():
                    _download_archive(url, archive)
            shutil.rmtree(staging_directory / "files", ignore_errors=True)
            for url, archive in archives.items():
                _extract_archive(url, archive, staging_directory / "files")
            (staging_directory / "files").replace(directory)
            shutil.rmtree(staging_directory)
    except (OSError, HTTPException, ValueError) as error:
        raise CmstError(
            f"Cannot download {', '.join(entries)} into {directory}: {error}. Run again to resume, "
            "or extract the dataset there yourself."
        ) from error
