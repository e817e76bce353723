"""Has AWS's signer make a token."""

import logging
from contextvars import ContextVar
from typing import Any

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
from botocore.credentials import CredentialProvider  # type: ignore[import-untyped]
from botocore.session import Session  # type: ignore[import-untyped]

from kpipe import ConfigError

_is_signing = ContextVar("kpipe_msk_iam.is_signing", default=False)

# At debug level botocore logs the request and its signature, which together are the token.
logging.getLogger("botocore.auth").addFilter(lambda _: not _is_signing.get())


def signed_token(region: str, profile: str | None) -> tuple[str, float]:
    """A token, and when it expires in seconds since the epoch."""
    mark = _is_signing.set(True)
    try:
        sign = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider
        token, expiry_ms = sign(region, _UsualCredentials(profile))
    finally:
        _is_signing.reset(mark)
    return token, expiry_ms / 1000


class _UsualCredentials(CredentialProvider):  # type: ignore[misc]
    def __init__(self, profile: str | None) -> None:
        self._profile = profile

    def load(self) -> Any:
        if (credentials := Session(profile=self._profile).get_credentials()) is None:
            raise ConfigError(
                "msk_iam found no AWS credentials. Give this process a role, set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass profile=."
            )
        # Otherwise a refresh could come between reading the key's id and its secret.
        return credentials.get_frozen_credentials()
