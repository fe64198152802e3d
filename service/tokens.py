"""Read tokens: bearer credentials that grant read access to one job."""

import hmac

_TOKEN_LENGTH = 32


class ReadTokenSigner:
    """Creates and verifies read tokens, each a truncated HMAC-SHA256 of a job id under `secret`."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def create_token(self, job_id: str) -> str:
        return hmac.digest(self._secret, job_id.encode(), "sha256").hex()[:_TOKEN_LENGTH]

    def verify_token(self, token: str, job_id: str) -> bool:
        """Return whether `token` is the read token of `job_id`, comparing in constant time."""
        return hmac.compare_digest(token.encode(), self.create_token(job_id).encode())
