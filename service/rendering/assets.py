"""The styles and scripts, and the policy that lets a page run those and nothing else."""

import base64
import gzip
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files


@dataclass(frozen=True)
class Asset:
    name: str
    text: str

    @cached_property
    def url(self) -> str:
        """Return the asset's address. It changes with the content, so a browser may keep the file for good."""
        return f"/static/{self.name}?v={hashlib.sha256(self.text.encode()).hexdigest()[:12]}"

    @cached_property
    def packed(self) -> bytes:
        return gzip.compress(self.text.encode(), 5)

    @cached_property
    def base64(self) -> str:
        return base64.b64encode(self.text.encode()).decode()


@cache
def asset(name: str) -> Asset:
    return Asset(name, (files("service.rendering") / "static" / name).read_text(encoding="utf-8"))


@cache
def policy(*inline: str, connects: bool = True) -> str:
    """Return the Content-Security-Policy of a page that loads its assets from here or, if any are named, holds them."""

    def sources(suffix: str) -> str:
        return _hashes(asset(name).text for name in inline if name.endswith(suffix)) or "'self'"

    own = "'self'" if connects else "'none'"
    return (
        f"default-src 'none'; script-src {sources('.js')}; style-src {sources('.css')}; "
        f"img-src data:; connect-src {own}; form-action {own}; base-uri 'none'"
    )


def headers(content_policy: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"{content_policy}; frame-ancestors 'none'",
        "X-Frame-Options": "DENY",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }


def _hashes(texts: Iterable[str]) -> str:
    return " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in texts)
