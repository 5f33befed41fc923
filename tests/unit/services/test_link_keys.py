"""Deriving the key of the links between nodes."""

import pytest
from cryptography import x509

from ravenna.errors import DataLoss
from ravenna.services.cluster.keys import derive_identity, load_salt
from tests.support.memory import MemoryBlobs

OURS = derive_identity("installation", "secret", b"salt")


async def test_the_key_cannot_be_guessed_from_the_secret_alone_and_suits_any_clock():
    blobs, others = MemoryBlobs(), MemoryBlobs()
    salt = await load_salt(blobs)
    assert len(salt) == 32 and await load_salt(blobs) == salt != await load_salt(others)
    assert derive_identity("installation", "secret", b"salt") == OURS
    assert derive_identity("installation", "secret", salt).key_pem != OURS.key_pem
    assert "PRIVATE" not in repr(OURS)
    certificate = x509.load_pem_x509_certificate(OURS.certificate_pem.encode())
    assert (certificate.not_valid_before_utc.year, certificate.not_valid_after_utc.year) == (1950, 9999)

    blobs.blobs["link-salt"] = blobs.blobs["link-salt"][:-1]
    with pytest.raises(DataLoss, match="link-salt is corrupt; delete it"):
        await load_salt(blobs)
