"""`goalguard prices`.

A newer table is fetched here, at the operator's machine, and sent through the API. So gateways need no internet.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

from goalguard.api_client import call
from goalguard.cli.acting import moment
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.terminal import Json, exit_with_json, out, print_answer

app = typer.Typer()
prices = typer.Typer(no_args_is_help=True, help="See the list prices, or load newer ones.")
app.add_typer(prices, name="prices")

FETCH_TIMEOUT_S = 30


@prices.command()
def show(
    model: Annotated[str | None, typer.Argument(help="As the harness names it: provider/model.")] = None,
    as_json: Json = False,
) -> None:
    """Show how old the list prices are, and what a model costs by them."""
    found = call("GET", "/prices", params={"model": model and model.strip()})
    exit_with_json(found, when=as_json)
    out.print(_describe(found))
    if price := found["price"]:
        out.print(
            f"A million tokens of {model} now cost ${price['input']} as input, ${price['output']} as output, "
            f"${price['cacheRead']} as cache reads and ${price['cacheWrite']} as cache writes."
        )
    elif model:
        out.print(f"{model} has no list price. Give it one under `prices` in the policy.")


@prices.command()
def update(
    source: Annotated[
        str | None, typer.Argument(metavar="[FILE|URL]", help="Without it, the table that genai-prices publishes.")
    ] = None,
    reason: Annotated[str, typer.Option(help="For the audit log.")] = "prices updated",
    force: Annotated[bool, typer.Option("--force", help="Even if it is older, or lacks many models.")] = False,
    as_json: Json = False,
) -> None:
    """Load newer list prices into every gateway. Past charges stay as they are."""
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    from goalguard.list_prices.table import MAX_TABLE_BYTES, pack

    source = source or DEFAULT_UPDATE_URL
    read = _download if source.startswith(("http://", "https://")) else _read_file
    published, dated = read(source, MAX_TABLE_BYTES)
    loaded = call("PUT", "/prices", body={"table": pack(published), "dated": dated, "reason": reason, "force": force})
    print_answer(loaded, _describe(loaded), as_json)


def _describe(found: dict[str, Any]) -> str:
    origin = f"loaded by {found['who']}" if found["who"] else "from this release"
    return f"In force: the list prices of {moment(found['dated'])} for {found['models']:,} models, {origin}."


def _read_file(name: str, limit: int) -> tuple[bytes, int]:
    """Returns the file's content, of which it reads little more than `limit`, and when it was written."""
    path = Path(name).expanduser()
    try:
        with path.open("rb") as file:
            return file.read(limit + 1), int(path.stat().st_mtime * 1000)
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from None


def _download(url: str, limit: int) -> tuple[bytes, int]:
    """Returns the answer's body, of which it reads little more than `limit`, and the time."""
    import httpx

    body = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=FETCH_TIMEOUT_S) as response:
            for piece in response.raise_for_status().iter_bytes():
                body += piece
                if len(body) > limit:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"Cannot fetch {url}: {cause}. Save it where it can be reached, and give the file.") from None
    return bytes(body), now_ms()
