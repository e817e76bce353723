"""IAM authentication to Amazon MSK: `kpipe.json("orders", config | msk_iam("eu-west-1"))`."""

import os
import re
from functools import partial
from typing import Any

from kpipe import ConfigError
lazy from kpipe_msk_iam.signing import signed_token  # boto3 is slow to import

__all__ = ["msk_iam"]

_REGION = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+")


def msk_iam(region: str | None = None, *, profile: str | None = None) -> dict[str, Any]:
    """Client settings that log in with the AWS identity of this process, or of `profile`.

    `region` is the cluster's, by default `AWS_REGION` or `AWS_DEFAULT_REGION`. Credentials are
    looked up when a client starts, and again for each new token.
    """
    if region is None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not isinstance(region, str) or not _REGION.fullmatch(region):
        raise ConfigError(
            f'msk_iam needs the cluster\'s region, such as "eu-west-1", not {region!r}. Pass it, '
            "or set AWS_REGION."
        )
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": partial(_token, region, profile),
    }


def _token(region: str, profile: str | None, _oauthbearer_config: object) -> tuple[str, float]:
    return signed_token(region, profile)
