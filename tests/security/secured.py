"""Apache Kafka with a SASL listener and a mutual-TLS one, beside the test bed's open listener."""

import base64
import json
import time

import trustme
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography.hazmat.primitives import serialization

from tests.bed.cluster import Cluster
from tests.bed.kafka import KafkaBroker
from tests.bed.server import free_ports

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-of-the-key"

_MODULE = "org.apache.kafka.common.security"


class SecuredKafka(KafkaBroker):
    """Its OAUTHBEARER check is Kafka's own for unsigned tokens, which enforces their expiry."""

    def __init__(self, folder):
        super().__init__()
        sasl, tls = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.listeners = [self.bootstrap_servers, sasl, tls]
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.private_key_pem.write_to_path(folder / "ca.key")
        server = authority.issue_cert("127.0.0.1")
        (folder / "server.pem").write_text(_key(server) + _chain(server))
        self._properties["listeners"] += f",SASL://{sasl},TLS://{tls}"
        self._properties["listener.security.protocol.map"] += ",SASL:SASL_SSL,TLS:SSL"
        logins = {
            "plain": f'plain.PlainLoginModule required user_app="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker"',
        }
        self._properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.tls.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": ",".join(logins).upper(),
            # Any limit makes a connection end with its token.
            "connections.max.reauth.ms": 3_600_000,
            **{
                f"listener.name.sasl.{name}.sasl.jaas.config": f"{_MODULE}.{login};"
                for name, login in logins.items()
            },
        }

    def start(self):
        super().start()
        admin = Cluster(self.bootstrap_servers).admin
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            user = UserScramCredentialUpsertion("app", info, PASSWORD.encode())
            admin.alter_user_scram_credentials([user])["app"].result(30)
        return self


class Logins:
    """Client settings for a `SecuredKafka`. `open` reaches it with no login."""

    def __init__(self, folder, open_servers, sasl_servers, tls_servers):
        self.open = Cluster(open_servers)
        self.sasl_servers, self.tls_servers = sasl_servers, tls_servers
        self.ca_file = folder / "ca.pem"
        key = (folder / "ca.key").read_bytes()
        self.authority = trustme.CA.from_pem(self.ca_file.read_bytes(), key)

    def sasl(self, mechanism):
        return self._config_for(self.sasl_servers, "SASL_SSL") | {"sasl.mechanism": mechanism}

    def with_password(self, mechanism, password=PASSWORD):
        return self.sasl(mechanism) | {"sasl.username": "app", "sasl.password": password}

    def with_tokens(self, oauth_cb):
        return self.sasl("OAUTHBEARER") | {"oauth_cb": oauth_cb}

    def with_certificate(self, authority=None):
        client = (authority or self.authority).issue_cert("app.test")
        return self._config_for(self.tls_servers, "SSL") | {
            "ssl.certificate.pem": _chain(client),
            "ssl.key.pem": _key(client, KEY_PASSWORD),
            "ssl.key.password": KEY_PASSWORD,
        }

    def login(self, way):
        """Settings that work, for a group of their own."""
        if way == "mutual TLS":
            return self.with_certificate()
        return self.with_tokens(new_token) if way == "OAUTHBEARER" else self.with_password(way)

    def _config_for(self, servers, protocol):
        return self.open.config() | {
            "bootstrap.servers": servers,
            "security.protocol": protocol,
            "ssl.ca.location": str(self.ca_file),
        }


def new_token(_config=None, lifetime=600):
    expiry = time.time() + lifetime
    parts = {"alg": "none"}, {"sub": "app", "exp": expiry}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join(encoded).decode() + ".", expiry


def _chain(certificate):
    return "".join(pem.bytes().decode() for pem in certificate.cert_chain_pems)


def _key(certificate, password=None):
    """In PKCS #8, the only form that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encryption = serialization.NoEncryption()
    if password is not None:
        encryption = serialization.BestAvailableEncryption(password.encode())
    pem = serialization.Encoding.PEM
    return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption).decode()
