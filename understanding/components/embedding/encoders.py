"""Finds the encoder of each version of the `text` space. A version identifies weights, and has no path."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection

from content_models.errors import ModelUnavailableError
from content_models.pretrained import pin_model_name, resolve_model_name
from understanding.pipeline.plan import load_stage_states
from understanding.profile import Record

STAGE_NAME = "embedding"


class EncoderHistory(Record):
    """Every value that the setting `embedding_encoder` has had, which the store keeps as the stage's state."""

    directories: list[str] = []
    """Newest first. Workers may have one encoder at different paths."""
    pinned_names: dict[str, str] = {}
    """`repository@commit` for each hub repository, with the commit that it had on its first use."""

    @classmethod
    def from_stage_states(cls, stage_states: Mapping[str, Any]) -> Self:
        """Return the stored history, which is empty if the setting has always had its default."""
        return cls.model_validate(stage_states.get(STAGE_NAME, {}))

    def add_encoder(self, name: str) -> Self:
        """Return a history that includes `name`. A new hub repository is pinned once the hub can be reached."""
        if name in self.directories or name in self.pinned_names:
            return self
        if Path(name).is_dir():
            return self.model_copy(update={"directories": [name, *self.directories]})
        try:
            pinned_name = pin_model_name(name)
        except ModelUnavailableError:
            return self  # Ingestion needs no encoder. The stage reports the error when it loads the model.
        if pinned_name == name:
            return self
        return self.model_copy(update={"pinned_names": {**self.pinned_names, name: pinned_name}})


def find_text_encoder(db: Connection, version: str, *directories: str) -> str | None:
    """Return the name of the encoder that computes the text vectors of `version`, or None if it is not available.

    It is looked for in `directories`, and in each directory that `embedding_encoder` has named.
    """
    if encoder_name := resolve_model_name(version, directories):
        return encoder_name
    history = EncoderHistory.from_stage_states(load_stage_states(db))
    return resolve_model_name(version, history.directories)
