"""A small OpenID Connect provider on loopback. It signs in whoever is in `person`, with no form."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from goalguard.local.ports import HOST


class Issuer(ThreadingHTTPServer):
    """Use it in `with`. Requests wait while `answering` is clear, and get 500 while `broken` is set."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.person = {}
        self.requests = []
        self.codes = {}
        self.broken = False
        self.answering = threading.Event()
        self.answering.set()
        self.rotate()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def rotate(self):
        self.key_id, self.key = secrets.token_hex(4), rsa.generate_private_key(65537, 2048)

    def keys(self):
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {"keys": [public | {"kid": self.key_id, "use": "sig", "alg": "RS256"}]}

    def token(self, key_id=None, **claims):
        """A claim given as None is left out."""
        now = int(time.time())
        claims = {"iss": self.url, "aud": "goalguard", "sub": "someone", "iat": now, "exp": now + 300} | claims
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, self.key, "RS256", {"kid": key_id or self.key_id})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, address = self.server, urlsplit(self.path)
        issuer.requests.append(address.path)
        issuer.answering.wait()
        if issuer.broken:
            self.answer(500, {})
        elif address.path == "/keys":
            self.answer(200, issuer.keys())
        elif address.path == "/authorize":
            asked, code = dict(parse_qsl(address.query)), secrets.token_hex(8)
            issuer.codes[code] = asked
            back = f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            self.answer(302, {}, location=back)
        else:
            paths = {"jwks_uri": "/keys", "authorization_endpoint": "/authorize", "token_endpoint": "/token"}
            self.answer(200, {"issuer": issuer.url} | {name: issuer.url + path for name, path in paths.items()})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        asked = self.server.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        proof = {"code_challenge": challenge.rstrip("="), "code_challenge_method": "S256"}
        proof |= {name: form[name] for name in ("client_id", "redirect_uri")}
        if proof.items() <= asked.items():
            self.answer(200, {"id_token": self.server.token(aud=form["client_id"], **self.server.person)})
        else:
            self.answer(400, {"error": "invalid_grant"})

    def answer(self, status, document, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
