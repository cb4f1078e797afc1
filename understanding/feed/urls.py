"""Inspect URLs, and remove their passwords and signatures."""

import base64
import binascii
import hashlib
import re
from urllib.parse import unquote_to_bytes

from understanding.errors import UserError

_SIGNING_PARAMETER = re.compile(
    r"(?:x-(?:amz|goog|oss|cos|tos|obs|bce)-[\w-]+|q-(?:sign-\w+|ak|key-time|header-list|url-param-list)|"
    r"[\w-]*(?:signature|token|accesskey(?:id)?|secret)|(?:x-)?expires?|sig|sign|auth|auth_?key|authorization|api_?key|"
    r"policy|key-pair-id|googleaccessid|hmac|hdnts|(?:tx|ws)time|s[eprtv]|spr|sk(?:oid|tid|t|e|s|v))",
    re.IGNORECASE,
)
"""The names of the query parameters that common object stores and CDNs sign URLs with."""
_CREDENTIAL_PARAMETER = re.compile(
    r"x-(?:amz|goog|oss|cos|tos|obs|bce)-(?:credential|security-token)|q-ak|"
    r"[\w-]*(?:signature|accesskey(?:id)?|secret)|(?:access|xsec|auth|security|session)[_-]?token|"
    r"auth_?key|authorization|api_?key|key-pair-id|googleaccessid|hmac|hdnts",
    re.IGNORECASE,
)
"""The signing parameters that mean nothing else. Others, such as `token`, `sign` or `sp`, can identify a page."""
_SHORT_SIGNATURE_PARAMETERS = frozenset(["sig", "sign", "token", "auth"])
_EXPIRY_PARAMETERS = frozenset(["expire", "expires", "x-expires", "se", "e", "t", "exp"])
_HTTP_URL = re.compile(
    r"(?P<scheme>https?://)(?:[^\s/?#@\"'<>]*@)?(?P<location>[^\s?#\"'<>]*)(?:\?(?P<query>[^\s#\"'<>]*))?",
    re.IGNORECASE,
)


def is_url(address: str) -> bool:
    """Return whether `address` starts with a URL scheme."""
    return bool(re.match(r"[a-z][a-z0-9+.-]+://", address, re.IGNORECASE))


def get_host(url: str) -> str:
    """Return the host and port of `url` as written, for a message."""
    return redact_url(url).partition("://")[2].partition("/")[0]


def decode_data_uri(uri: str) -> bytes:
    """Return the content of the data: URI `uri`."""
    media_type, _, payload = uri.partition(",")
    content = unquote_to_bytes(payload)
    try:
        return base64.b64decode(content + b"==") if media_type.endswith(";base64") else content
    except binascii.Error:
        raise UserError("a data: URI is not valid Base64") from None


def strip_url_signatures(text: str) -> str:
    """Return `text` with the credentials and the signing parameters removed from each HTTP URL in it."""
    return _HTTP_URL.sub(_strip_signature, text) if "://" in text else text


def compute_url_hash(url: str) -> str:
    """Return a hash of `url` that does not depend on its signature."""
    return hashlib.sha256(strip_url_signatures(url).encode()).hexdigest()[:16]


def strip_id_signatures(item_id: str) -> str:
    """Return `item_id` without passwords, and without signing parameters in each URL that is evidently signed."""
    return _HTTP_URL.sub(_strip_evident_signature, item_id) if "://" in item_id else item_id


def _strip_evident_signature(url: re.Match[str]) -> str:
    names = {parameter.partition("=")[0].lower() for parameter in (url["query"] or "").split("&") if parameter}
    has_expiring_signature = names & _SHORT_SIGNATURE_PARAMETERS and names & _EXPIRY_PARAMETERS
    is_signed = has_expiring_signature or any(map(_CREDENTIAL_PARAMETER.fullmatch, names))
    if is_signed or not any(map(_SIGNING_PARAMETER.fullmatch, names)):
        return _strip_signature(url)
    return f"{url['scheme']}{url['location']}?{url['query']}"


def _strip_signature(url: re.Match[str]) -> str:
    parameters = [
        parameter
        for parameter in (url["query"] or "").split("&")
        if parameter and not _SIGNING_PARAMETER.fullmatch(parameter.partition("=")[0])
    ]
    base_url = url["scheme"] + url["location"]
    return f"{base_url}?{'&'.join(parameters)}" if parameters else base_url


def redact_url(url: str) -> str:
    """Return `url` without credentials, query or fragment, for a message or a stored record."""
    return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", url, flags=re.DOTALL)
