"""HTTPS, for clients that refuse plain HTTP."""

import ssl
from pathlib import Path

from schemas.errors import BadInput


def tls_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Return the TLS settings, or None for plain HTTP. The certificate's file may hold the key too. Raises BadInput."""
    if not cert:
        if key:
            raise BadInput("--tls-key goes with --tls-cert. Name the certificate too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = f"{cert} and {key}" if key else str(cert)
    try:
        context.load_cert_chain(cert, key, password="")  # With no password given, OpenSSL would ask for one.
    except ssl.SSLError:
        raise BadInput(
            f"Cannot use {files} for TLS. --tls-cert takes a PEM certificate chain, and --tls-key the PEM private key "
            "of that certificate, without a passphrase."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot read {files} for TLS: {error.strerror}.") from None
    return context
