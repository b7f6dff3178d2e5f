"""The folder of downloaded files. A file enters it only when it is whole and has the pinned checksum."""

import hashlib
import http.client
import os
import urllib.error
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

from .sources import Unavailable

GITHUB = "https://raw.githubusercontent.com"
ATTEMPTS = 3
TIMEOUT_SECONDS = 30


def folder():
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("JOSTLE_DOWNLOADS") or Path(caches, "jostle", "benchmarks")).absolute()


def holds(root, file):
    path = root / file.address
    return path.is_file() and _sha256(path.read_bytes()) == file.sha256


def get(file):
    """Return the path of a checked copy. A file that is absent or damaged is downloaded."""
    path = folder() / file.address
    if not holds(folder(), file):
        _store(_download(file), path)
    return path


def _sha256(content):
    return hashlib.sha256(content).hexdigest()


def _download(file):
    server = os.environ.get("JOSTLE_MIRROR") or GITHUB
    if urllib.parse.urlsplit(server).scheme not in ("http", "https"):
        raise Unavailable(f"JOSTLE_MIRROR must start with http:// or https://, but it is {server}.")
    url = f"{server.rstrip('/')}/{urllib.parse.quote(file.address)}"
    for _ in range(ATTEMPTS):
        try:
            return _checked(_body(url, file.size), url, file)
        except urllib.error.HTTPError as error:
            error.close()
            failure = f"the server replied {error.code} {error.reason}"
            if error.code < 500:
                break
        except (OSError, http.client.HTTPException) as error:
            failure = str(getattr(error, "reason", error))
    raise Unavailable(f"{url} could not be downloaded: {failure}.")


def _body(url, size):
    """Read at most one byte over the pinned size, which is enough to show that a longer file is another one."""
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply:
        content = reply.read(size + 1)
        if reply.length and len(content) <= size:
            raise ConnectionError(f"the connection closed after {len(content):,} of {size:,} bytes")
    return content


def _checked(content, url, file):
    if _sha256(content) != file.sha256:
        raise Unavailable(f"{url} does not have the pinned SHA-256 checksum {file.sha256}, so it was not kept.")
    return content


def _store(content, path):
    """Write under another name first, because a benchmark that runs alongside may be reading the same path."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Unavailable(f"{path} could not be written: {error}. JOSTLE_DOWNLOADS can name another folder.") from None
