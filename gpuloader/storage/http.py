"""How HTTP servers are spoken to: URLs as they were signed, the environment's proxy, and a pause when one is asked for.

Importing this module imports aiohttp.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from gpuloader.storage import throttling

_STALL_SECONDS = 60
_quiet_until: dict[str, float] = {}  # by server, for all threads and datasets


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of fsspec's HTTP file system, with the user's."""
    client = {
        "timeout": aiohttp.ClientTimeout(sock_connect=_STALL_SECONDS, sock_read=_STALL_SECONDS),
        "trust_env": True,
        "requote_redirect_url": False,
        **given.get("client_kwargs", {}),
    }
    client["middlewares"] = (*client.get("middlewares", ()), _send)
    headers = {**given.get("headers", {}), "Accept-Encoding": "identity"}
    return {"encoded": True, **given, "headers": headers, "client_kwargs": client}


async def _send(request: Any, handler: Any) -> Any:
    """Every request passes here, also those that fsspec and redirects make."""
    server = str(URL(str(request.url.origin())))
    # A signature covers the URL's spelling, so only what cannot be sent is quoted.
    target = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", request.url.raw_path_qs), safe="%/:?[]@!$&'()*+,;=")
    request.url = URL(server + target, encoded=True)
    while (left := _quiet_until.get(server, 0) - time.monotonic()) > 0:
        await asyncio.sleep(left)
    response = await handler(request)
    if 0 < (wait := throttling.asked_wait(response)) <= throttling.LONGEST_WAIT_SECONDS:
        _quiet_until[server] = max(_quiet_until.get(server, 0), time.monotonic() + wait)
    return response
