"""The certificate that every process of one Dask cluster must show."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.security import Security

from cerulean_async.dask.node.tls import IsolatingSecurity


class Certificate(NamedTuple):
    """A self-signed certificate and its private key, in PEM."""

    public: str
    key: str

    def security(self) -> Security:
        return IsolatingSecurity(
            require_encryption=True, tls_ca_file=self.public, tls_client_cert=self.public, tls_client_key=self.key
        )


def new_certificate(name: str) -> Certificate:
    """Unlike that of `Security.temporary`, it is valid on a node whose clock is behind this machine's."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=366))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Certificate(certificate.public_bytes(pem).decode(), secret.decode())
