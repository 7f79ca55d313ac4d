"""Ids and fingerprints that say nothing of what a session held."""

import hashlib
import re
import secrets

_KEY = secrets.token_bytes(32)  # fingerprints are compared only within one run

ID = re.compile(r"[A-Za-z0-9_.:@~+=-]{1,128}")
CODE = re.compile(r"[A-Za-z0-9_-]{1,64}")
MODEL = re.compile(r"[A-Za-z0-9_.:@~+=/-]{1,160}")


def fingerprint(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), key=_KEY, digest_size=5).hexdigest()


def fit(text: str, pattern: re.Pattern[str] = ID) -> str:
    """Prose cannot pass for an id, so it becomes a hash, which is the same in every run."""
    if pattern.fullmatch(text):
        return text
    return "x-" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
