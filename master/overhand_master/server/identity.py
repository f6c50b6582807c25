"""The cluster's secrets, made at the master's first start and kept in its state folder."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from overhand_core.errors import ClusterError
from overhand_core.structs import FrozenStruct
from overhand_proto import channels
from overhand_proto.connection import write_private


class KeyPair(FrozenStruct):
    certificate: str
    private_key: str


class Identity(FrozenStruct):
    cluster_id: str
    token: str
    master: KeyPair
    workers: KeyPair
    version: int = 1


def load_or_create(path: Path) -> Identity:
    if not path.exists():
        pairs = _self_signed(channels.MASTER), _self_signed(channels.WORKER)
        write_private(path, Identity(secrets.token_hex(8), secrets.token_urlsafe(32), *pairs))
    try:
        return msgspec.json.decode(path.read_bytes(), type=Identity)
    except msgspec.DecodeError:
        raise ClusterError(f"{path} is damaged. Delete it to give the cluster new keys.") from None


def _self_signed(role: str) -> KeyPair:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, role)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # Callers trust this one certificate and no authority, so dates could only lock them out.
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 1, 1, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(role)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(certificate.public_bytes(pem).decode(), private.decode())
