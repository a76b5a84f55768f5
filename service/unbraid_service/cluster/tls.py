"""Whoever reaches a Dask port can run code, so every connection needs the cluster's certificate."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from unbraid_compute.errors import InvalidInput

CERTIFICATE, KEY = "cluster.crt", "cluster.key"


def write_certificates(folder: Path, years: int = 10) -> None:
    """One self-signed certificate, with which all members of a cluster know each other."""
    if (folder / KEY).exists():
        raise InvalidInput(f"{folder / KEY} exists, and a cluster may be using it.")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "unbraid-cluster")])
    start, end = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365 * years)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), start, end
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / CERTIFICATE).write_bytes(certificate.public_bytes(pem))
    (folder / KEY).touch(0o600)
    (folder / KEY).write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def security(folder: Path | None) -> Security:
    if folder is None or not all((folder / name).is_file() for name in (CERTIFICATE, KEY)):
        raise InvalidInput(
            f"certificates: name a folder with {CERTIFICATE} and {KEY}. "
            "`unbraid certificates FOLDER` makes one, for the server, scheduler and all workers."
        )
    files = {"tls_ca_file": folder / CERTIFICATE}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": folder / CERTIFICATE, f"tls_{role}_key": folder / KEY}
    return Security(require_encryption=True, **{name: str(path) for name, path in files.items()})
