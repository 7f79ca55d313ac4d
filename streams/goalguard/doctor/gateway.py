"""Checks through the gateway: the secret, the token, the read model and a probe of the whole pipeline."""

from goalguard import auth
from goalguard.api_client import call
from goalguard.doctor import clocks, prices
from goalguard.doctor.finding import Finding, attempt
from goalguard.errors import UserError
from goalguard.settings import Settings


def check(settings: Settings) -> list[Finding]:
    findings = attempt("secret", "problem", lambda: _secret(settings))
    unreached = Finding("probe", "not checked", "It goes through the gateway.")
    if settings.kafka and not settings.url:  # as on a worker's host
        return [*findings, Finding("gateway", "not checked", "GOALGUARD_URL is not set."), unreached]
    try:
        me = call("GET", "/me")
    except UserError as error:
        return [*findings, Finding("gateway", "problem", str(error)), unreached]
    findings.append(Finding("gateway", "ok", f"{settings.url} knows you as {me['name']} ({me['role']})."))
    findings += _data_loss() + attempt("views", "warning", _views)
    findings += attempt("prices", "warning", prices.age) + attempt("estimates", "not checked", prices.estimates)
    return findings + attempt("probe", "problem", _probe)


def _secret(settings: Settings) -> list[Finding]:
    if not settings.secret:
        return []
    auth.secret_of(settings)
    if settings.token and not auth.verified(settings, settings.token.get_secret_value()):
        message = "GOALGUARD_SECRET did not sign GOALGUARD_TOKEN. Give every gateway and worker the same secret."
        return [Finding("secret", "problem", message)]
    return []


def _data_loss() -> list[Finding]:
    lost = call("GET", "/halts").get("lost")
    return [Finding("data", "problem", lost)] if lost else []


def _views() -> list[Finding]:
    view = call("GET", "/budgets")["view"]
    if view["state"] != "live":
        return [Finding("views", "warning", f"The data for status and reports is {view['state']}. {view['message']}")]
    return [Finding("views", "ok", "The data for status and reports is current.")]


def _probe() -> list[Finding]:
    probe = call("POST", "/probe")
    if not probe["ok"]:
        return [Finding("probe", "problem", probe["detail"])]
    message = f"A worker answered through Kafka on every partition, in {probe['ms']} ms."
    return [clocks.check(probe["kafkaTime"], probe["skewMs"]), Finding("probe", "ok", message)]
