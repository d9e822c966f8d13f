"""Two SASL features that aiokafka lacks: noticing a refused token, and a session's lifetime."""

from typing import Any

from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import SaslAuthenticationFailed
from aiokafka.protocol.admin import SaslAuthenticateRequest


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    # The session's lifetime, after which the broker hangs up at the next request. Zero means no
    # limit.
    session_seconds = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._requests

    async def _do_sasl_handshake(self) -> None:
        # `send` is replaced only during the handshake, so that other requests are not slowed.
        self.send = self._send_signing_in
        try:
            await super()._do_sasl_handshake()
        finally:
            del self.send

    async def _send_signing_in(self, request: object) -> Any:
        answer = await super().send(request)
        if isinstance(request, SaslAuthenticateRequest):
            self.session_seconds = getattr(answer, "session_lifetime_ms", 0) / 1000
            # Under RFC 7628 a broker refuses a token with a challenge, which aiokafka mistakes for
            # success.
            if self._sasl_mechanism == "OAUTHBEARER" and _is_challenge(answer.sasl_auth_bytes):
                self._sasl_oauth_token_provider.refused()
                raise SaslAuthenticationFailed
        return answer


def _is_challenge(said: bytes | None) -> bool:
    """Whether the broker's reply is an error challenge. Only that has a `status` member."""
    return b'"status"' in (said or b"")
