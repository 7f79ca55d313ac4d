"""The CLI's calls to the gateway's HTTP API."""

import ipaddress
import re
import sys
from typing import IO, Any

from goalguard import settings
from goalguard.errors import UserError

TIMEOUT_S = 30
FILE_TIMEOUT_S = 660  # longer than a gateway works on a bundle


class Unreachable(UserError):
    """The gateway, or something that it needs, did not answer. A retry may succeed."""


def call(
    method: str,
    path: str,
    *,
    params: dict[str, Any] | None = None,
    body: object = None,
    using: settings.Settings | None = None,
    anonymous: bool = False,
    into: IO[bytes] | None = None,
) -> Any:
    """The JSON answer to `/v1` + `path`. The API's errors are `{"detail": sentence}`.

    With `into`, a good answer is written to that file instead. It may take as long as the gateway needs to make it.
    """
    # httpx loads its own command line, which is a third of its import, unless that is marked as missing.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    import httpx  # slow to import, and most commands that could call the API are only being listed

    found = using or settings.load()
    if not found.url:
        raise UserError(
            f"No stack in {settings.home()}. Start one with `goalguard up`, sign in to one with `goalguard login URL`, "
            "or set GOALGUARD_URL and GOALGUARD_TOKEN."
        )
    headers = {} if anonymous else {"authorization": f"Bearer {_token(found)}"}
    try:
        url = httpx.URL(f"{found.url.rstrip('/')}/v1{path}")
        # Loading the authorities takes longer than the call, and plain HTTP has no certificate to check.
        verify = url.scheme != "http"
        # Given a transport, httpx ignores HTTP_PROXY. A proxy cannot reach this machine, and would get the token.
        transport = httpx.HTTPTransport(verify=verify) if is_this_machine(url.host) else None
        query = {name: value for name, value in (params or {}).items() if value is not None}
        timeout = httpx.Timeout(TIMEOUT_S, read=FILE_TIMEOUT_S if into else TIMEOUT_S)
        with (
            httpx.Client(transport=transport, verify=verify) as client,
            client.stream(method, url, params=query, json=body, headers=headers, timeout=timeout) as response,
        ):
            if into and response.is_success:
                into.writelines(response.iter_bytes())
                return None
            response.read()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise UserError(f"{found.url} is not trusted ({error}). For a private CA, set SSL_CERT_FILE.") from None
        raise Unreachable(f"No answer from {found.url} ({error}). Is `goalguard up` or the gateway running?") from None
    failure = Unreachable if response.status_code in (502, 503, 504) else UserError
    try:
        document = response.json()
    except ValueError:
        raise failure(f"{found.url} does not answer as a goalguard gateway. Check GOALGUARD_URL.") from None
    if response.is_error:
        raise failure(str(document.get("detail", response.reason_phrase)))
    return document


def _token(found: settings.Settings) -> str:
    if not found.token:
        advice = "Set GOALGUARD_TOKEN or GOALGUARD_TOKEN_FILE, or sign in with `goalguard login`."
        raise UserError(found.denied or f"No token for {found.url}. {advice}")
    token = found.token.get_secret_value()
    if not re.fullmatch("[!-~]+", token):  # httpx would refuse it too, but quotes it
        raise UserError("GOALGUARD_TOKEN holds a space, a line break or another character that no token has.")
    return token


def is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
