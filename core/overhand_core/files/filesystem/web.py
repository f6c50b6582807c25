"""Files on the web. The client downloads each one once, and the job reads that copy.

So the server need not offer ranges or a length, or give the same answer twice, and a password or
signature in the URL never leaves the client.
"""

import errno
from urllib.parse import urlsplit

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from overhand_core import retry

from .base import is_outage, without_secrets

_PATIENCE_SECONDS = 5
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=60)


def download(url: str, target: str) -> None:
    retry.persist(lambda: _download(url, target), is_outage, _PATIENCE_SECONDS)


def _download(url: str, target: str) -> None:
    name = without_secrets(url)

    async def check(response: aiohttp.ClientResponse) -> None:
        """Refuse an answer that is not the file."""
        status = response.status
        if status in (404, 410):
            raise OSError(errno.ENOENT, f"It does not exist (the server answered {status})", name)
        if status not in (200, 203, 204):
            number = errno.EIO if status >= 500 or status in (408, 429) else errno.EACCES
            raise OSError(number, f"The server answered {status}", name)
        if response.url.path.endswith("/") and response.content_type == "text/html":
            advice = "It is a folder's index page. Give the URL of each file"
            raise OSError(errno.EISDIR, advice, name)

    # A signed URL must be sent exactly as it is spelled.
    is_encoded = url.isascii() and " " not in url
    options = {"trust_env": True, "requote_redirect_url": False, "timeout": _TIMEOUT}
    web = HTTPFileSystem(encoded=is_encoded, client_kwargs=options)
    try:
        web.get_file(
            url,
            target,
            headers={"Accept-Encoding": "identity"},
            # Some servers call the gzip of a .gz file its Content-Encoding.
            auto_decompress=not urlsplit(url).path.lower().endswith(".gz"),
            raise_for_status=check,
        )
    except aiohttp.ClientConnectorError as error:
        raise OSError(errno.EIO, str(error), name) from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # Their own text may quote the whole URL.
        raise OSError(errno.EIO, f"The download failed ({type(error).__name__})", name) from None
