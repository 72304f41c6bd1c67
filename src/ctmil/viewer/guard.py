"""The server holds patients' pixels, so it answers only its own page on this machine."""

import re
import secrets

from flask import Flask, Response, abort, redirect, request
from werkzeug.wrappers import Response as AnyResponse

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
"""Any port is allowed, because a forwarded one may have another number."""


class Guard:
    def __init__(self, app: Flask) -> None:
        self.token, self.nonce = secrets.token_urlsafe(32), secrets.token_urlsafe(16)
        self._tickets: set[str] = set()
        app.before_request(self._admit)
        app.after_request(self._seal)

    def ticket(self) -> str:
        """A browser's command line is visible to other users, so it gets a link that works once."""
        self._tickets.add(ticket := secrets.token_urlsafe(32))
        return ticket

    def _admit(self) -> AnyResponse | None:
        host = request.headers.get("Host", "")
        # Another site could point its own name at this machine, and its page would then be local.
        if not _LOOPBACK.fullmatch(host):
            abort(403, "This viewer answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "This viewer answers only its own page.")
        if (ticket := request.args.get("ticket")) in self._tickets:
            self._tickets.discard(ticket)
            return redirect(f"/?token={self.token}")
        # A cookie would also be sent to every other server on this machine.
        if not secrets.compare_digest(request.args.get("token", "").encode(), self.token.encode()):
            abort(403, "Open the link that ctmil view printed. Each start prints a new one.")
        return None

    def _seal(self, response: Response) -> Response:
        own = f"'nonce-{self.nonce}'"
        response.headers.update(
            {
                "Content-Security-Policy": f"default-src 'none'; script-src {own}; "
                f"style-src {own}; connect-src 'self'; img-src data:; base-uri 'none'; "
                "form-action 'none'; frame-ancestors 'none'",
                "Cache-Control": "no-store",
                "Cross-Origin-Resource-Policy": "same-origin",
                "Referrer-Policy": "same-origin",
                "X-Content-Type-Options": "nosniff",
            }
        )
        return response
