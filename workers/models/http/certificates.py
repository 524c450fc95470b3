"""The SSL context that every request shares, since one takes long to load."""

from __future__ import annotations

import os
import ssl
from functools import cache

import httpx2

from budgets.errors import ConfigError


def ssl_context() -> ssl.SSLContext:
    """The system's certificates, or those that the environment names."""
    return _load(
        *(os.environ.get(name, "").strip() for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"))
    )


@cache
def _load(bundle: str, *_read_by_httpx2: str) -> ssl.SSLContext:
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}") from None
    if bundle:
        try:
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
        except OSError as error:
            raise ConfigError(f"REQUESTS_CA_BUNDLE cannot be read: {error}. Correct it, or unset it.") from None
    return context
