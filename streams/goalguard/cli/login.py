"""`goalguard login` and `logout`."""

import base64
import hashlib
import secrets
from typing import Annotated
from urllib.parse import parse_qsl, urlencode, urlsplit

import typer

from goalguard import settings
from goalguard.api_client import call
from goalguard.cli.acting import moment
from goalguard.errors import UserError
from goalguard.formats.words import show_labels
from goalguard.terminal import Json, errors, exit_with_json, out, print_answer

app = typer.Typer()

WAIT_S = 600


@app.command()
def login(
    url: Annotated[str | None, typer.Argument(help="The gateway. Default: GOALGUARD_URL, or as last time.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Where the browser comes back. 0 takes a free one.")] = 0,
    json: Json = False,
) -> None:
    """Sign in with your company's identity provider. Later commands then need no token."""
    from goalguard.local.login import keep

    url = (url or settings.load().url or "").rstrip("/")
    if not url:
        raise UserError("Give the gateway's address: goalguard login https://goalguard.example.com")
    gateway = settings.Settings(url=url)
    grant = _ask_the_browser(call("GET", "/login", using=gateway, anonymous=True)["url"], port)
    person = call("POST", "/login", body=grant, using=gateway, anonymous=True)
    token = person.pop("token")
    keep(settings.home(), url, token, person["expires"])
    in_use = settings.load().token
    if not in_use or in_use.get_secret_value() != token:
        errors.print(f"Commands use this sign-in only with GOALGUARD_URL={url} and no GOALGUARD_TOKEN.", style="yellow")
    exit_with_json(person | {"url": url}, when=json)
    role = ", ".join(filter(None, [person["role"], show_labels(person["labels"])]))
    out.print(f"Signed in to {url} as {person['name']} ({role}), until {moment(person['expires'])}.")
    out.print("A background process keeps the sign-in until then. `goalguard logout` ends it.")
    if person["enrols"] is not None:
        out.print("To guard the harness on this machine, run `goalguard connect`.")


@app.command()
def logout(json: Json = False) -> None:
    """Forget the sign-in of `goalguard login`. A harness that you connected stays guarded."""
    file = settings.home() / settings.LOGIN
    was_signed_in = file.exists()
    file.unlink(missing_ok=True)
    print_answer({"signedOut": was_signed_in}, "Signed out." if was_signed_in else "You are not signed in.", json)


def _ask_the_browser(provider: str, port: int) -> dict[str, str]:
    """Sends the person to the provider, which sends them back to a loopback port with a code (RFC 8252)."""
    import threading
    import webbrowser
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from queue import Empty, Queue

    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(16)
    answers: Queue[dict[str, str]] = Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            answer = dict(parse_qsl(urlsplit(self.path).query))
            if answer.get("state") != state:  # such as a request for an icon, or another site's
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(b"goalguard: you can close this tab, and go back to the terminal.")
            answers.put(answer)

        def log_message(self, *_: object) -> None:
            """The address holds the code, so it is not printed."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    redirect = f"http://127.0.0.1:{server.server_port}/"
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    link = f"{provider}&{urlencode({'redirect_uri': redirect, 'state': state, 'code_challenge': challenge})}"
    errors.print(f"Sign in in your browser. If none opens, go to:\n{link}")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()  # it waits for some browsers to end
    try:
        answer = answers.get(timeout=WAIT_S)
    except Empty:
        raise UserError(f"Nobody signed in within {WAIT_S // 60} minutes. Run `goalguard login` again.") from None
    if "code" not in answer:
        raise UserError(f"The sign-in was refused: {answer.get('error_description') or answer.get('error')!r}.")
    return {"code": answer["code"], "verifier": verifier, "redirectUri": redirect}
