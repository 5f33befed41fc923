"""Derive the TLS identity of an installation's nodes from their secret.

A node shows its certificate to anyone who connects. If the key came from the secret alone, that person
could try guesses against it offline, and the secret is often an admin token that someone chose by hand. So
the key also depends on a random salt, which only the blob store holds. Against someone who can read the
blob store, scrypt makes each guess slow.
"""

import hashlib
import secrets
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.services.cluster.identity import Identity

_SALT_KEY = "link-salt"
_SALT_BYTES = 32
_KEY_BYTES = 32
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ravenna node")])
# The whole range that a certificate can have, so that no clock is too wrong.
_VALID_FROM = datetime(1950, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


async def load_salt(blobs: BlobStore) -> bytes:
    """Return the installation's salt from the blob store. The first node to look makes it."""
    try:
        stored = await blobs.get(_SALT_KEY)
    except BlobMissing:
        await blobs.create(_SALT_KEY, wrap(pb.LinkSalt(salt=secrets.token_bytes(_SALT_BYTES))))
        stored = await blobs.get(_SALT_KEY)  # Another node may have won.
    try:
        return unwrap(pb.LinkSalt, stored, f"the blob {_SALT_KEY}").salt
    except DataLoss as error:
        raise DataLoss(f"{error}; delete it and restart every node, which loses nothing") from None


def derive_identity(installation_id: str, secret: str, salt: bytes) -> Identity:
    """Derive the key and its self-signed certificate. Every node gets the same from the same inputs.

    It is slow on purpose and blocks, so call it in a thread.
    """
    seed = hashlib.scrypt(
        secret.encode(errors="surrogateescape"),
        salt=salt + installation_id.encode(),
        n=2**14,
        r=8,
        p=1,
        dklen=_KEY_BYTES,
    )
    key = Ed25519PrivateKey.from_private_bytes(seed)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(_NAME)
        .issuer_name(_NAME)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .sign(key, algorithm=None)  # Ed25519 signs with no randomness, so the certificates are equal too.
    )
    return Identity(
        installation_id,
        certificate.public_bytes(Encoding.PEM).decode(),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    )
