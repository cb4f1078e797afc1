"""Tests each configured service with the operations that the pipeline needs of it."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from understanding.errors import ItemError, Outage, UserError
from understanding.feed.partitions import SourceTemplate
from understanding.feed.sources import create_source_connectors
from understanding.settings import LanguageModelSettings, Settings
from understanding.store import key_values
from understanding.store.ownership import check_owner
from understanding.store.redis_keys import connect_redis
from understanding.store.remote import get_file_system, translate_storage_errors, write_small_file
from understanding.store.workspace import Workspace

_PROBE_NAME = "service-check"
_PROBE_CONTENT = b"understanding check-services"
_STORE_FIX = "store_url needs a database of its own, in which its user can create, read and write tables"
_STORAGE_FIX = "check the endpoint and the credentials, which must list, read, write and delete under this prefix"
_REDIS_FIX = "check the address and the password; the user needs read, write and transaction commands on redis_prefix"
_SOURCE_FIX = "check this source's location, and that its credentials may read it"
_LANGUAGE_MODEL_FIX = "check base_url, model and api_key; the server must support a JSON schema in response_format"


class ServiceCheck(NamedTuple):
    """The outcome for one service. `error` and `fix` are None if it works."""

    service: str
    error: str | None = None
    fix: str | None = None


def check_services(settings: Settings) -> Iterator[ServiceCheck]:
    """Yield the outcome for the store and then, unless that fails, for every other service in `settings`."""
    store_check = _run_check("store", _STORE_FIX, partial(_check_store, settings))
    yield store_check
    if store_check.error:
        return
    workspace = Workspace(settings)
    for setting_name, url in settings.external_urls.items():
        yield _run_check(setting_name, _STORAGE_FIX, partial(_check_storage, workspace, setting_name, url))
    if settings.redis_url:
        yield _run_check("redis_url", _REDIS_FIX, partial(_check_redis, workspace))
    for source_name in settings.sources:
        yield _run_check(f"sources.{source_name}", _SOURCE_FIX, partial(_check_source, workspace, source_name))
    if settings.language_model:
        yield _run_check("language_model", _LANGUAGE_MODEL_FIX, partial(_check_language_model, settings.language_model))


def _run_check(service: str, fix: str, check_service: Callable[[], None]) -> ServiceCheck:
    try:
        check_service()
    except (Outage, UserError) as error:
        return ServiceCheck(service, str(error), fix)
    return ServiceCheck(service)


def _check_store(settings: Settings) -> None:
    workspace = Workspace(settings)
    with workspace.acquire_lock(_PROBE_NAME), workspace.begin_write() as db:
        key_values.set_value(db, _PROBE_NAME, True)
        key_values.delete_value(db, _PROBE_NAME)


def _check_storage(workspace: Workspace, setting_name: str, url: str) -> None:
    check_owner(url, setting_name, workspace.owner)
    directory_url = f"{url}/{_PROBE_NAME}-{uuid.uuid4().hex}"
    file_system = get_file_system(url)
    with translate_storage_errors(f"Writing to {url}"):
        write_small_file(directory_url, "written", _PROBE_CONTENT)
    try:
        with translate_storage_errors(f"Moving, listing and reading in {url}"):
            file_system.mv(f"{directory_url}/written", f"{directory_url}/moved")
            contents = [file_system.cat_file(path) for path in file_system.find(directory_url)]
    finally:
        with translate_storage_errors(f"Deleting from {url}"):
            file_system.rm(directory_url, recursive=True)
    if contents != [_PROBE_CONTENT]:
        raise Outage(f"{url} did not return the file that was written to it")


def _check_redis(workspace: Workspace) -> None:
    with connect_redis(workspace) as (client, keys), client.pipeline() as transaction:
        probe_key = f"{keys.lists}:{_PROBE_NAME}"
        transaction.watch(probe_key)
        transaction.multi()
        transaction.hset(probe_key, "field", 1)
        transaction.delete(probe_key)
        transaction.zadd(probe_key, {"member": 1})
        transaction.delete(probe_key)
        transaction.execute()


def _check_source(workspace: Workspace, source_name: str) -> None:
    """List the source, and fetch its first table or the first row of its query. Nothing is ingested."""
    source = workspace.settings.sources[source_name]
    path = SourceTemplate(workspace.settings, source_name).root if source.is_partitioned else source.path
    if isinstance(source.path, Path) and not Path(str(path)).exists():
        raise UserError(f"{path} does not exist")
    connectors = create_source_connectors(workspace, [source_name], include_inbox=False, reset_cursor=True, row_limit=1)
    for connector in connectors:
        for address in islice(filter(connector.is_table, connector.list_addresses()), 1):
            with connector.open_local_copy(address):
                pass


def _check_language_model(settings: LanguageModelSettings) -> None:
    from understanding.services.labelling.language_model import LanguageModel

    schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    # An ItemError is a refusal of this one text, which shows that the server and the key work.
    with closing(LanguageModel(settings)) as language_model, suppress(ItemError):
        language_model.request_json("Answer with an empty JSON object.", {}, schema)
