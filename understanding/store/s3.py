"""The S3 file system, with the options that other vendors' services need. Importing it is slow."""

import json
import os
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from aiobotocore.credentials import AioAssumeRoleCredentialFetcher, AioDeferredRefreshableCredentials
from aiobotocore.session import AioSession
from botocore.utils import calculate_md5
from s3fs import S3FileSystem

from understanding.errors import InvalidSettingsError

OPTIONS_VARIABLE = "UNDERSTANDING_S3"
"""Holds options as JSON. Unlike the `AWS_…` variables, it affects no other library in the process."""

_CREDENTIAL_OPTIONS = frozenset({"key", "secret", "token", "username", "password", "profile", "anon", "role_arn"})
_DEFAULT_REGION = "us-east-1"
_VIRTUAL_HOST_DOMAINS = (".aliyuncs.com", ".myqcloud.com")
"""Aliyun OSS and Tencent COS refuse a URL that has the bucket in its path."""


def open_s3(overrides: dict[str, Any]) -> CompatibleS3FileSystem:
    """Return the file system for OPTIONS_VARIABLE and `overrides`. Credentials in `overrides` replace all others."""
    try:
        options = dict(json.loads(os.environ.get(OPTIONS_VARIABLE) or "{}"))
    except ValueError, TypeError:
        raise InvalidSettingsError(f"The variable {OPTIONS_VARIABLE} must be a JSON object") from None
    if _CREDENTIAL_OPTIONS & overrides.keys():
        options = {name: value for name, value in options.items() if name not in _CREDENTIAL_OPTIONS}
    options |= overrides
    client_options = dict(options.pop("client_kwargs", {}))
    if endpoint_url := client_options.pop("endpoint_url", None):
        options["endpoint_url"] = endpoint_url
    options["config_kwargs"] = _get_vendor_config(options.get("endpoint_url")) | options.get("config_kwargs", {})
    return CompatibleS3FileSystem(client_kwargs=client_options, **options)


def _get_vendor_config(endpoint_url: str | None) -> dict[str, Any]:
    endpoint_url = endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint_url:
        return {}
    # By default botocore sends each upload as `aws-chunked` with a trailing checksum, which several vendors refuse.
    config: dict[str, Any] = {"request_checksum_calculation": "when_required"}
    if (urlsplit(endpoint_url).hostname or "").endswith(_VIRTUAL_HOST_DOMAINS):
        config["s3"] = {"addressing_style": "virtual"}
    return config


def _add_content_md5(params: dict[str, Any], **_: object) -> None:
    """botocore sends only a CRC32 with a bulk deletion, and OSS and COS require an MD5."""
    params["headers"]["Content-MD5"] = calculate_md5(params["body"])


class _RoleProvider:
    """A botocore credential provider that assumes `role_arn`, and again before each set of credentials expires."""

    METHOD = "understanding-assume-role"

    def __init__(self, role_arn: str, options: dict[str, Any]) -> None:
        self._role_arn = role_arn
        self._source_session = AioSession(profile=options.pop("profile", None))
        if "key" in options:
            self._source_session.set_credentials(options.pop("key"), options.pop("secret"), options.pop("token", None))
        self._role_options = options.pop("assume_role_kwargs", None)
        region_name = options["client_kwargs"].get("region_name") or self._source_session.get_config_variable("region")
        self._create_client = partial(
            self._source_session.create_client,
            endpoint_url=options.get("endpoint_url"),
            region_name=region_name or _DEFAULT_REGION,
        )

    async def load(self) -> AioDeferredRefreshableCredentials:
        source_credentials = await self._source_session.get_credentials()
        fetcher = AioAssumeRoleCredentialFetcher(
            self._create_client, source_credentials, self._role_arn, self._role_options
        )
        return AioDeferredRefreshableCredentials(fetcher.fetch_credentials, self.METHOD)


class CompatibleS3FileSystem(S3FileSystem):  # type: ignore[misc]
    """Also takes `role_arn` and `assume_role_kwargs`, and needs no permission on the bucket itself."""

    def __init__(self, role_arn: str | None = None, **options: Any) -> None:
        role_provider = _RoleProvider(role_arn, options) if role_arn else None
        session = AioSession(profile=options.pop("profile", None))
        session.register("before-call.s3.DeleteObjects", _add_content_md5)
        if role_provider:
            session.get_component("credential_provider").providers.insert(0, role_provider)
        options.pop("assume_role_kwargs", None)
        super().__init__(session=session, **options)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """Do nothing. S3 has no directories, and s3fs would list the bucket and try to create it."""
