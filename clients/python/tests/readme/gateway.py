"""A stand-in for Stripe, at which Stripe's own SDK is pointed."""

import http.server
import json
import threading
from urllib.parse import parse_qsl

import stripe

made = {}  # By idempotency key.


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        key, card = self.headers["Idempotency-Key"], form.get("payment_method")
        status, body = 200, {"id": "id_" + key}
        if card == "pm_card_declined":
            status, body = 402, {"error": {"type": "card_error", "message": "Declined."}}
        elif key not in made:
            made[key] = self.path
            if card == "pm_card_slow":
                self.rfile.read()  # The SDK times out, and hangs up.
                return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
stripe.api_base, stripe.api_key = f"http://127.0.0.1:{server.server_port}", "sk_test"
stripe.max_network_retries = 0
