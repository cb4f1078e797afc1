"""Convert Airflow Connections to the environment variables that override settings.

They are plain values, because a thin install runs our code in another interpreter, where hooks do not work.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

if TYPE_CHECKING:
    from airflow.sdk import Connection

_REDIS_TLS_OPTIONS = ("ssl_cert_reqs", "ssl_ca_certs", "ssl_keyfile", "ssl_certfile", "ssl_check_hostname")


def get_connection_variables(connection_ids: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for `connection_ids`, which maps a setting's name, or `s3`, to a Connection's id."""
    from airflow.sdk import Connection

    variables: dict[str, str] = {}
    for setting_name, connection_id in connection_ids.items():
        connection = Connection.get(connection_id)
        if setting_name == "s3":
            value = json.dumps(_build_s3_options(connection))
        elif setting_name == "language_model.api_key":
            value = connection.password or ""
        elif setting_name == "redis_url":
            value = _build_redis_url(connection)
        else:
            value = _build_database_url(connection)
        variables[f"UNDERSTANDING_{setting_name.replace('.', '__').upper()}"] = value
    return variables


def _drop_empty_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """A Connection's form saves its blank fields as null or as empty text."""
    return {name: value for name, value in values.items() if value not in (None, "", {})}


def _build_s3_options(connection: "Connection") -> dict[str, Any]:
    """Return the options of s3fs for the fields that the Amazon provider documents."""
    extra = connection.extra_dejson
    options = {
        "key": connection.login or extra.get("aws_access_key_id"),
        "secret": connection.password or extra.get("aws_secret_access_key"),
        "token": extra.get("aws_session_token"),
        "profile": extra.get("profile_name"),
        "client_kwargs": _drop_empty_values({name: extra.get(name) for name in ("region_name", "verify")}),
        **{name: extra.get(name) for name in ("endpoint_url", "config_kwargs", "role_arn", "assume_role_kwargs")},
    }
    return _drop_empty_values(options)


def _format_url(connection: "Connection", scheme: str, path: object, query: Mapping[str, Any]) -> str:
    login = quote(connection.login or "", safe="")
    password = f":{quote(connection.password, safe='')}" if connection.password else ""
    credentials = f"{login}{password}@" if login or password else ""
    host = f"[{connection.host}]" if ":" in (connection.host or "") else connection.host or ""
    port = f":{connection.port}" if connection.port else ""
    return f"{scheme}://{credentials}{host}{port}/{quote(str(path))}?{urlencode(query)}".removesuffix("?")


def _build_redis_url(connection: "Connection") -> str:
    """Read the fields that the Redis provider's hook reads. The hook itself returns a client, and has no URL."""
    extra = connection.extra_dejson
    uses_tls = str(extra.get("ssl")).lower() == "true" or connection.conn_type == "rediss"
    tls_options = _drop_empty_values({name: extra.get(name) for name in _REDIS_TLS_OPTIONS}) if uses_tls else {}
    database = extra.get("db") or connection.schema or 0
    return _format_url(connection, "rediss" if uses_tls else "redis", database, tls_options)


def _build_database_url(connection: "Connection") -> str:
    """Return a SQLAlchemy URL: that of the provider's hook, or that of the fields if no provider has the type."""
    from airflow.sdk.exceptions import AirflowException

    options = _drop_empty_values(connection.extra_dejson)
    try:
        hook = connection.get_hook()
    except AirflowException:
        return _format_url(connection, (connection.conn_type or "").replace("_", "+"), connection.schema or "", options)
    url: str = hook.get_uri()
    if connection.conn_type != "postgres":
        return url
    # The PostgreSQL hook passes the other extras, such as `sslmode`, to the driver, but leaves them out of its URL.
    driver_options = {name: value for name, value in options.items() if name not in hook.ignored_extra_options}
    query = driver_options | dict(parse_qsl(urlsplit(url).query))
    address = url.partition("://")[2].partition("?")[0]  # The hook may name psycopg2, which we do not install.
    return f"postgresql://{address}?{urlencode(query)}".removesuffix("?")
