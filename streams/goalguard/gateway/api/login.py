"""Signing a person in with the company's identity provider, by OpenID Connect's code flow with PKCE.

The console or `goalguard login` makes the verifier and gets the code. The gateway redeems it, since the console may
call no other site, and so the provider's tokens never reach a laptop.
"""

from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException

from goalguard import auth
from goalguard.gateway.api.access import Gateway
from goalguard.gateway.api.tokens import record_issue
from goalguard.gateway.services import Services
from goalguard.gateway.trust.rules import Rule, caller_of
from goalguard_schemas.base import Model

router = APIRouter(prefix="/v1/login")


class Grant(Model):
    code: str
    verifier: str
    redirect_uri: str


@router.get("")
async def provider(gateway: Gateway) -> dict[str, str]:
    """Says where to send the person. The client adds `redirect_uri`, `state` and `code_challenge`."""
    rule = _sign_in_rule(gateway)
    endpoint = await gateway.issuers[rule.issuer].endpoint("authorization_endpoint")
    query = {"client_id": rule.audience, "scope": rule.scope, "response_type": "code", "code_challenge_method": "S256"}
    return {"url": endpoint + ("&" if "?" in endpoint else "?") + urlencode(query)}


@router.post("")
async def sign_in(body: Grant, gateway: Gateway) -> dict[str, object]:
    """Gives a token of the gateway's own, which is in the audit log and can be revoked like any other."""
    rule = _sign_in_rule(gateway)
    issuer = gateway.issuers[rule.issuer]
    form = {"client_id": rule.audience, "code": body.code, "code_verifier": body.verifier}
    claims = await issuer.verify(await issuer.redeem(form | {"redirect_uri": body.redirect_uri}))
    person = caller_of(issuer.rules, claims)
    await record_issue(gateway, person, person, f"signed in at {issuer.url} as {claims.get('sub')}"[:500])
    token = auth.hand_out(gateway.settings, person, gateway.history.began)
    return person.model_dump(include=auth.SHOWN | {"enrols"}) | {"token": token}


def _sign_in_rule(gateway: Services) -> Rule:
    for issuer in gateway.issuers.values():
        for rule in issuer.rules:
            if rule.sign_in:
                return rule
    raise HTTPException(404, "This gateway has no trust rule with `signIn: true`. Ask an admin for a token.")
