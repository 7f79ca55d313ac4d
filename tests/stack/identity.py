"""An identity provider on loopback. Its tokens are unsigned, which Kafka's own default validator accepts."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

import jwt

from goalguard.local.ports import HOST

SECRET = "s3cret+/ for:tests"
SCOPE = "kafka"
LIFETIME_S = 8


def token(user, lifetime_s=LIFETIME_S):
    return jwt.encode({"sub": user, "exp": time.time() + lifetime_s}, None, "none")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        login = base64.b64decode(self.headers["authorization"].removeprefix("Basic ")).decode()
        user, secret = map(unquote_plus, login.split(":"))
        granted = secret == SECRET and form == {"grant_type": ["client_credentials"], "scope": [SCOPE]}
        self.send_response(200 if granted else 401)
        self.end_headers()
        if granted:
            self.server.issued.append(user)
            self.wfile.write(json.dumps({"access_token": token(user), "expires_in": LIFETIME_S}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def identity_provider(authority):
    """The server has `url`, and in `issued` the user of each token so far."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.issued = f"https://{HOST}:{server.server_port}/token", []
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
