"""What makes a broker like a managed one: a token issuer, and a policy for topics."""

import json
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.production.support import tool
from tocsin.testing.services.kafka_jars import kafka_jars

SECRET = "s3cret:with+signs"
_POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class Managed implements CreateTopicPolicy {
    public void configure(Map<String, ?> settings) {}
    public void close() {}
    public void validate(RequestMetadata topic) {
        for (String key : topic.configs().keySet())
            if (topic.topic().contains(".managed.")
                    && key.matches("segment[.].*|delete.retention.ms|max.compaction.lag.ms"))
                throw new PolicyViolationException(key + " may not be set.");
    }
}
"""


def policy_classpath(folder):
    """With the class `Managed`. Under a `.managed` prefix it refuses as MSK Serverless does."""
    (folder / "Managed.java").write_text(_POLICY)
    jars = f"{kafka_jars()}/*"
    subprocess.run([tool("javac"), "-proc:none", "-cp", jars, folder / "Managed.java"], check=True)
    return f"{jars}:{folder}"


@contextmanager
def issuer():
    """`/token` for the client `tocsin`, and `/keys`. `lifetime` and `is_down` may be changed."""
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    state = SimpleNamespace(issued=[], lifetime=600, is_down=False)
    client = "Basic " + b64encode(b"tocsin:s3cret%3Awith%2Bsigns").decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"keys": [public | {"kid": "k", "use": "sig", "alg": "RS256"}]})

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            if state.is_down:
                return self.reply(503, "down")
            if (self.headers["Authorization"], form["grant_type"]) != (
                client,
                ["client_credentials"],
            ):
                return self.reply(401, {"error": "invalid_client", "error_description": "hunter2"})
            now = int(time.time())
            claims = {
                "sub": "tocsin",
                "aud": form.get("audience") or form["scope"],
                "iss": "issuer",
                "jti": str(len(state.issued)),
            }
            claims |= {"iat": now, "exp": now + state.lifetime + 1}
            state.issued.append(jwt.encode(claims, key, "RS256", {"kid": "k"}))
            return self.reply(200, {"access_token": state.issued[-1], "expires_in": state.lifetime})

        def reply(self, status, document):
            body = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()
