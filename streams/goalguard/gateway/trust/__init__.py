"""Trust in OpenID Connect issuers, so that people and CI jobs need no secret of ours.

`file` reads the rules of GOALGUARD_TRUST. `issuer` checks a token's signature, and is the only part that uses the
network. `rules` turns the signed claims into a caller, who is then treated like the holder of any other token.

A connector's socket takes only the gateway's own tokens. So an issuer that is slow or down delays sign-ins and
enrolments, and no gate.
"""
