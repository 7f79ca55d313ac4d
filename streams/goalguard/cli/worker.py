"""`goalguard worker`."""

from typing import Annotated

import typer

from goalguard.terminal import JsonLogs

app = typer.Typer()


@app.command()
def worker(
    host: Annotated[str, typer.Option(help="The address for /healthz, /readyz and /metrics.")] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, help="Their port; 0 takes a free one. With a fixed port, a restart is seconds quicker."
        ),
    ] = 0,
    as_json: JsonLogs = False,
) -> None:
    """Run one worker, which makes the decisions. Start more to share the load."""
    from goalguard import logs
    from goalguard.worker.serve import run

    logs.configure("worker", as_json=as_json)
    run(host, port)
