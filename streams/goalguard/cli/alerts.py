"""`goalguard alerts`."""

import typer

from goalguard import settings
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.terminal import Json, out, print_json

app = typer.Typer()
alerts = typer.Typer(no_args_is_help=True, help="Alerts on spikes, budgets and blocks.")
app.add_typer(alerts, name="alerts")


@alerts.command()
def test(as_json: Json = False) -> None:
    """Send a test alert from here to each Apprise URL in GOALGUARD_ALERT_URLS, whatever its route."""
    import logging

    from goalguard.worker.alerts.destinations import destinations
    from goalguard_schemas.ledger import Alert

    logging.basicConfig(format="%(message)s")  # Apprise says why a delivery failed only in its log
    if not (found := destinations(settings.load())):
        raise UserError(
            "No alerts are set up. Put Apprise URLs, such as slack://TOKEN/CHANNEL, in GOALGUARD_ALERT_URLS, "
            "here and wherever a worker or `goalguard up` runs."
        )
    message = "goalguard's alerts will arrive here."
    alert = Alert(key="test", kind="unpriced-model", at=now_ms(), title="goalguard: test alert", message=message)
    results = {destination.describe(): destination.send(alert) for destination in found}
    if as_json:
        print_json([{"to": name, "delivered": delivered} for name, delivered in results.items()])
    else:
        for name, delivered in results.items():
            out.print(f"{name}: {'delivered' if delivered else 'failed'}")
    if not all(results.values()):
        raise typer.Exit(1)
