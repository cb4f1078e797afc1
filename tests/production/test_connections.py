"""Airflow Connections, as their forms save them, and the S3 requests that other vendors accept."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
import redis
from botocore.exceptions import ClientError
from sqlalchemy import make_url

from scripted_server import Response, ScriptedServer
from support import SAMPLE_DIRECTORY
from understanding.store.remote import get_file_system
from understanding.store.workspace import Workspace

PASSWORD = "p@ss/w:rd#?"
CONNECTIONS = {
    "store_url": {
        "conn_type": "postgres",
        "host": "db.example.com",
        "login": "feed",
        "password": PASSWORD,
        "schema": "content",
        "extra": {"connect_timeout": 5, "sslmode": "require", "iam": False, "cursor": "dictcursor"},
    },
    "redis_url": {
        "conn_type": "redis",
        "host": "kv.example.com",
        "port": 6380,
        "password": PASSWORD,
        "extra": {"db": 2, "ssl": True, "ssl_cert_reqs": "required", "ssl_keyfile": "", "ssl_ca_certs": None},
    },
    "sources.cms.database": {"conn_type": "mssql", "host": "cms", "schema": "news", "extra": {"timeout": 5}},
    "s3": {
        "conn_type": "aws",
        "login": "id",
        "password": PASSWORD,
        "extra": {"aws_session_token": "token", "region_name": "cn-north-1", "config_kwargs": {"read_timeout": 9}},
    },
}
RESOLUTION_SCRIPT = """
import json, sys
from understanding_dags.understanding_connections import get_connection_variables
print(json.dumps(get_connection_variables(json.loads(sys.argv[1]))))
"""
ROLE_RESPONSE = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>role-id</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>role-token</SessionToken>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """The variables that Airflow's own `Connection` and hooks give for CONNECTIONS."""
    connection_ids = {setting: f"c{index}" for index, setting in enumerate(CONNECTIONS)}
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow"))}
    for setting, connection_id in connection_ids.items():
        environment[f"AIRFLOW_CONN_{connection_id.upper()}"] = json.dumps(CONNECTIONS[setting])
    command = [sys.executable, "-c", RESOLUTION_SCRIPT, json.dumps(connection_ids)]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


@pytest.fixture
def s3_mock(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ScriptedServer() as server:
        server.options = {"key": "id", "secret": "secret", "endpoint_url": f"http://{server.host}"}
        server.responses["/bucket/feed/a"] = [Response(200)]
        yield server


def test_postgres_connection_is_a_driver_url_with_its_options(variables):
    url = make_url(variables["UNDERSTANDING_STORE_URL"])
    assert url.drivername == "postgresql"
    assert url.password == PASSWORD
    assert url.database == "content"
    assert url.query == {"connect_timeout": "5", "sslmode": "require"}


def test_redis_connection_keeps_its_database_and_tls(variables):
    pool = redis.ConnectionPool.from_url(variables["UNDERSTANDING_REDIS_URL"])
    assert pool.connection_class is redis.SSLConnection
    assert pool.connection_kwargs["db"] == 2
    assert pool.connection_kwargs["password"] == PASSWORD
    assert "ssl_keyfile" not in pool.connection_kwargs


def test_connection_with_no_provider_uses_its_fields(variables):
    assert variables["UNDERSTANDING_SOURCES__CMS__DATABASE"] == "mssql://cms/news?timeout=5"


def test_s3_connection_configures_only_our_client(variables, monkeypatch):
    assert [name for name in variables if not name.startswith("UNDERSTANDING_")] == []
    monkeypatch.setenv("UNDERSTANDING_S3", variables["UNDERSTANDING_S3"])
    file_system = get_file_system("s3://bucket")
    signed_url = urlsplit(file_system.url("bucket/a"))
    assert signed_url.hostname.endswith("cn-north-1.amazonaws.com.cn")
    assert parse_qs(signed_url.query)["X-Amz-Security-Token"] == ["token"]
    assert file_system.s3.meta.config.read_timeout == 9
    assert get_file_system("s3://bucket", key="other", secret="secret").token is None


@pytest.mark.parametrize("host", ["oss-cn-hangzhou.aliyuncs.com", "cos.ap-guangzhou.myqcloud.com"])
def test_oss_and_cos_get_virtual_hosted_urls(host):
    file_system = get_file_system("s3://bucket", key="id", secret="secret", endpoint_url=f"https://{host}")
    assert file_system.url("bucket/a").startswith(f"https://bucket.{host}/a?")  # Signing sends no request.


def test_upload_to_a_custom_endpoint_has_no_flexible_checksum(s3_mock):
    get_file_system("s3://bucket", **s3_mock.options).pipe_file("bucket/feed/a", b"content")
    [upload] = s3_mock.requests
    assert upload.body == b"content"
    assert [name for name in upload.headers if "checksum" in name.lower()] == []


def test_bulk_deletion_has_a_content_md5(s3_mock):
    s3_mock.responses["/bucket"] = [Response(200, body=b"<DeleteResult/>")]
    get_file_system("s3://bucket", **s3_mock.options).rm(["bucket/feed/a", "bucket/feed/b"])
    [deletion] = [request for request in s3_mock.requests if request.method == "POST"]
    assert base64.b64decode(deletion.headers["Content-MD5"]) == hashlib.md5(deletion.body).digest()


def test_requests_are_signed_as_the_assumed_role(s3_mock):
    s3_mock.responses["/"] = [Response(200, body=ROLE_RESPONSE)]
    role_options = {"role_arn": "arn:aws:iam::123456789012:role/feed", "assume_role_kwargs": {"ExternalId": "team"}}
    get_file_system("s3://bucket", **s3_mock.options, **role_options).pipe_file("bucket/feed/a", b"content")
    role_request, upload = s3_mock.requests
    assert "Credential=id/" in role_request.headers["Authorization"]
    assert parse_qs(role_request.body)[b"ExternalId"] == [b"team"]
    assert upload.headers["X-Amz-Security-Token"] == "role-token"


def test_storage_works_with_access_only_to_its_prefix(harness, s3):
    storage_url = s3.create_prefix()
    prefix = storage_url.removeprefix("s3://test/") + "/"
    harness.write_settings(f"storage_url = '{storage_url}'")
    denied_operations = set()

    def deny_other_keys(params, model, **_):
        deleted_keys = [entry["Key"] for entry in params.get("Delete", {}).get("Objects", ())]
        if not all(key.startswith(prefix) for key in deleted_keys or [params.get("Key", params.get("Prefix", ""))]):
            denied_operations.add(model.name)
            raise ClientError({"Error": {"Code": "AccessDenied", "Message": "Access denied"}}, model.name)

    get_file_system(storage_url).s3.meta.events.register("before-parameter-build.s3", deny_other_keys)
    harness.ingest_content((SAMPLE_DIRECTORY / "videos" / "cat.mp4").read_bytes(), "cat.mp4")
    (harness.home / "indexes").mkdir(exist_ok=True)
    (harness.home / "indexes" / "text.faiss").write_bytes(b"index")
    Workspace().artifacts.upload_artifact("indexes/text.faiss")
    [profile] = harness.store.query()
    harness.store.delete(profile.id)
    stored_names = {path.split("/")[2] for path in s3.file_system.find(storage_url)}
    assert stored_names == {"understanding-owner", "indexes", "takedowns"}
    assert "CreateBucket" not in denied_operations
