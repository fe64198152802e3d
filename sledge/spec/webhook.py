"""The `webhook` object of a job, and its delivery report."""

import base64
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, field_validator
from pydantic_core import PydanticCustomError

from sledge.spec.limits import MAX_TEXT_LENGTH

_BASE64_SECRET_PREFIX = "whsec_"


def get_signing_key(secret: str) -> bytes:
    """Return the HMAC key for `secret`: the decoded base64 after `whsec_`, or else its UTF-8 bytes."""
    if not secret.startswith(_BASE64_SECRET_PREFIX):
        return secret.encode()
    return base64.b64decode(secret.removeprefix(_BASE64_SECRET_PREFIX), validate=True)


class Webhook(BaseModel):
    """An HTTP callback that is sent when the job finishes."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: HttpUrl = Field(description="Receives a POST request when the job finishes.")
    secret: str | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_TEXT_LENGTH,
        exclude=True,
        repr=False,
        description=(
            f"The signing secret: `{_BASE64_SECRET_PREFIX}` followed by base64, or any other text. It is "
            "never included in a response."
        ),
    )

    @field_validator("url")
    @classmethod
    def _reject_credentials(cls, url: HttpUrl) -> HttpUrl:
        """Reject a `url` that contains a user name or password."""
        if url.username or url.password:
            raise PydanticCustomError(
                "webhook", "`url` must not contain a user name or password; use `secret`"
            )
        return url

    @field_validator("secret")
    @classmethod
    def _validate_secret(cls, secret: str | None) -> str | None:
        """Reject a `whsec_` secret whose base64 part is empty or invalid."""
        try:
            if secret is None or get_signing_key(secret):
                return secret
        except ValueError:
            pass
        raise PydanticCustomError(
            "webhook", f"The part of `secret` after `{_BASE64_SECRET_PREFIX}` must be base64"
        )


class WebhookAttempt(BaseModel):
    """The outcome of one delivery attempt."""

    at: datetime
    status_code: int | None = Field(
        description="The HTTP status of the response; null if there was no response."
    )
    detail: str

    @property
    def is_success(self) -> bool:
        return self.status_code in range(200, 300)


class WebhookReport(BaseModel):
    """A webhook's delivery status and attempts."""

    status: Literal["pending", "delivered", "failed"]
    attempts: list[WebhookAttempt]
