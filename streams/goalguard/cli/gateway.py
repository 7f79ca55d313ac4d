"""`goalguard gateway`."""

from pathlib import Path
from typing import Annotated

import typer

from goalguard.terminal import JsonLogs

app = typer.Typer()

PORT = 8750


@app.command()
def gateway(
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PORT,
    policy: Annotated[Path | None, typer.Option(help="Apply this policy, unless it was the last given so.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="Serve HTTPS with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
    socket: Annotated[int | None, typer.Option(hidden=True, help="The listening socket that `up` holds.")] = None,
    as_json: JsonLogs = False,
) -> None:
    """Run a gateway: connectors' sockets, the HTTP API and the console."""
    import uvloop

    from goalguard import logs, settings
    from goalguard.gateway.serve import Address, serve
    from goalguard.policy import files

    logs.configure("gateway", as_json=as_json)
    address = Address(host, port, tls_cert, tls_key, socket)
    uvloop.run(serve(settings.load(), address, files.read(policy) if policy else None))
