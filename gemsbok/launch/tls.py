"""The HTTP port's certificate."""

import re
import ssl
from pathlib import Path
from typing import NoReturn

from gemsbok import folder
from gemsbok.errors import BadSettings
from gemsbok.launch.publish import publish
from gemsbok.settings import Settings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def load_certificate(settings: Settings) -> ssl.SSLContext | None:
    """Also leaves the certificate in the data folder, where commands learn to trust it."""
    cert, key = settings.http.tls_cert, settings.http.tls_key or settings.http.tls_cert
    if cert is None or key is None:
        (settings.dir / folder.CERTIFICATE).unlink(missing_ok=True)
        return None
    if not (own := _CERTIFICATE.search(_text("tls_cert", cert))):
        raise BadSettings(
            f"http.tls_cert: {cert} holds no PEM certificate; "
            "`openssl pkcs12 -nodes` converts a keystore"
        )
    if "PRIVATE KEY-----" not in _text("tls_key", key):
        raise BadSettings(f"http.tls_key: {key} holds no PEM private key; name the file that does")

    def encrypted() -> NoReturn:  # or OpenSSL would ask at the terminal
        raise BadSettings(f"http.tls_key: {key} is encrypted; `openssl pkey` writes a plain copy")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, encrypted)
    except ssl.SSLError as error:
        raise BadSettings(
            f"http.tls_key: {key} is not the key of {cert}, or one of them is unfit ({error})"
        ) from error
    settings.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    publish(settings.dir / folder.CERTIFICATE, own[0])
    return context


def _text(setting: str, path: Path) -> str:
    try:
        return path.read_text("latin-1")
    except OSError as error:
        raise BadSettings(
            f"http.{setting}: cannot read {path.absolute()} ({error.strerror})"
        ) from error
