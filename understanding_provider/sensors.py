"""The sensor that waits for items' profiles, and its trigger."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from understanding_provider import DEFAULT_CONNECTION_ID
from understanding_provider.hooks import UnderstandingHook


class UnderstandingItemsSensor(BaseSensorOperator):
    """Waits until each of `item_ids` is done, has failed or was taken down, and no item of `source` is pending.

    With `deferrable`, the triggerer waits, and the task holds no worker slot.
    """

    template_fields = ("item_ids", "source", "understanding_conn_id")

    def __init__(
        self,
        *,
        item_ids: str | Sequence[str] | None = None,
        source: str | None = None,
        deferrable: bool = True,
        understanding_conn_id: str = DEFAULT_CONNECTION_ID,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if item_ids is None and source is None:
            raise ValueError("UnderstandingItemsSensor needs item_ids or source")
        self.item_ids = item_ids
        self.source = source
        self.deferrable = deferrable
        self.understanding_conn_id = understanding_conn_id

    def poke(self, context: Context) -> bool:
        hook = UnderstandingHook(self.understanding_conn_id)
        unfinished_count = hook.count_unfinished_items(self._list_item_ids(), self.source)
        self.log.info("%d items are unfinished", unfinished_count)
        return not unfinished_count

    def execute(self, context: Context) -> None:
        if not self.deferrable:
            super().execute(context)
        elif not self.poke(context):
            trigger = ItemsTrigger(self.understanding_conn_id, self._list_item_ids(), self.source, self.poke_interval)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=self.timeout))

    def execute_complete(self, context: Context, event: object) -> None:
        """Succeed, because the trigger fires only when no item is unfinished."""

    def _list_item_ids(self) -> list[str]:
        return [self.item_ids] if isinstance(self.item_ids, str) else list(map(str, self.item_ids or ()))


class ItemsTrigger(BaseTrigger):
    """Fires when `UnderstandingHook.count_unfinished_items` returns 0."""

    def __init__(self, connection_id: str, item_ids: list[str], source: str | None, poll_interval_s: float) -> None:
        super().__init__()
        self.connection_id = connection_id
        self.item_ids = item_ids
        self.source = source
        self.poll_interval_s = poll_interval_s

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: getattr(self, name) for name in ("connection_id", "item_ids", "source", "poll_interval_s")}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        hook = UnderstandingHook(self.connection_id)
        while await asyncio.to_thread(hook.count_unfinished_items, self.item_ids, self.source):
            await asyncio.sleep(self.poll_interval_s)
        yield TriggerEvent({"status": "finished"})
