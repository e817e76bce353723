"""AWS's own signer, on made-up credentials. Nothing here may reach AWS, or look for it."""

import base64
import hashlib
import hmac
import logging
import os
import pickle
import time
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

import kpipe
from kpipe_msk_iam import msk_iam

SECRET, SESSION = "made-up-secret", "made-up-session"


@pytest.fixture(autouse=True)
def credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "aws").write_text(
        "[billing]\naws_access_key_id = BILLINGKEY\naws_secret_access_key = billing-secret\n"
    )
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "MADEUPKEY",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": SESSION,
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "BOTO_CONFIG": tmp_path / "none",
    }.items():
        monkeypatch.setenv(name, str(value))


def verified(token, secret):
    """The stand-in for MSK: checks the Signature Version 4, and returns what was signed."""
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    scope = query["X-Amz-Credential"].partition("/")[2]
    ordered = urlencode(sorted(query.items()), quote_via=quote)
    request = f"GET\n/\n{ordered}\nhost:{url.netloc}\n\nhost\n{hashlib.sha256().hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return query


def test_a_token_is_signed_for_the_region_and_expires_in_seconds():
    token, expiry = msk_iam("eu-west-1")["oauth_cb"](None)

    signed = verified(token, SECRET)
    assert signed["Action"] == "kafka-cluster:Connect"
    assert signed["X-Amz-Credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")
    assert signed["X-Amz-Security-Token"] == SESSION
    assert expiry == pytest.approx(time.time() + 900, abs=60)


def test_a_profile_and_the_environments_region_survive_a_spawn(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-gov-west-1")
    settings = pickle.loads(pickle.dumps(msk_iam(profile="billing")))

    signer = verified(settings["oauth_cb"](None)[0], "billing-secret")["X-Amz-Credential"]
    assert signer.split("/")[::2] == ["BILLINGKEY", "us-gov-west-1", "aws4_request"]


def test_a_renewal_uses_rotated_credentials(monkeypatch):
    new_token = msk_iam("eu-west-1")["oauth_cb"]
    verified(new_token(None)[0], SECRET)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "rotated")
    verified(new_token(None)[0], "rotated")


@pytest.mark.parametrize("region", [None, "", "eu-west", "eu-west-1/x", 1])
def test_a_missing_or_malformed_region_is_refused(region):
    with pytest.raises(kpipe.ConfigError, match="AWS_REGION"):
        msk_iam(region)


def test_missing_credentials_are_named(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)

    with pytest.raises(kpipe.ConfigError, match="no AWS credentials"):
        msk_iam("eu-west-1")["oauth_cb"](None)


def test_the_token_reaches_a_broker_and_no_log(secured, caplog):
    """Apache Kafka does not know AWS's tokens, so its refusal shows that it was sent one."""
    caplog.set_level(logging.DEBUG)
    config = secured.open.config(**{"ssl.ca.location": str(secured.ca_file)})
    config |= {"bootstrap.servers": secured.sasl_servers} | msk_iam("eu-west-1")

    with pytest.raises(kpipe.PipelineError, match="invalid_token") as raised:
        kpipe.json("orders", config).to_console().run()

    shown = f"{raised.value} {caplog.text} {config}"
    token_start = base64.urlsafe_b64encode(b"https://kafka.e").decode()
    for secret in (SECRET, SESSION, "Signature", token_start):
        assert secret not in shown
