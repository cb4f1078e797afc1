"""The HTTP routes for the vocabulary and for bad rows. The conventions are those of `understanding.web.api`."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from understanding.components.corrections import ValidatedName
from understanding.services import failures, vocabulary
from understanding.store.tag_rules import TagAction, TagRule
from understanding.web.app_state import AppStateParameter
from understanding.web.permissions import get_user_name, require_permission

router = APIRouter(prefix="/api")


class TagRuleRequest(BaseModel):
    """A change to one tag in every item."""

    model_config = ConfigDict(extra="forbid")

    action: TagAction
    name: ValidatedName = Field(description="Our tag, or for `map` a source's tag.")
    target: ValidatedName | None = Field(None, description="The tag to merge or map into, or the new name.")


class TagRuleOutcome(BaseModel):
    """A rule that was added or undone."""

    rule: TagRule
    item_count: int = Field(description="The number of items that it concerns.")
    queued_count: int = Field(description="The number of those whose profiles change in the next run.")


class BadFileRequest(BaseModel):
    """A file that has bad rows."""

    uri: str = Field(description="Its URL, or for a local file its `file://` URI.")
    source: str = ""


@router.get("/tag-rules", **require_permission("read"))
def list_tag_rules(app_state: AppStateParameter) -> list[TagRule]:
    """List the merges, renames, blocks and mappings of tags, newest first."""
    return vocabulary.list_rules(app_state.workspace)


@router.post("/tag-rules", status_code=201, **require_permission("correct"))
def add_tag_rule(request: Request, app_state: AppStateParameter, rule: TagRuleRequest) -> TagRuleOutcome:
    """Merge, rename, block or map a tag in every item. A tag that a rule has already changed gives a conflict."""
    outcome = vocabulary.add_rule(app_state.workspace, rule.action, rule.name, rule.target, get_user_name(request))
    return TagRuleOutcome(**outcome._asdict())


@router.delete("/tag-rules/{number}", **require_permission("correct"))
def remove_tag_rule(
    request: Request, app_state: AppStateParameter, number: Annotated[int, Path(ge=1, lt=2**31)]
) -> TagRuleOutcome:
    """Undo a tag rule in every item."""
    return TagRuleOutcome(**vocabulary.remove_rule(app_state.workspace, number, get_user_name(request))._asdict())


@router.post("/bad-rows/dismiss", **require_permission("submit"))
def dismiss_bad_rows(
    request: Request, app_state: AppStateParameter, file: BadFileRequest
) -> dict[Literal["dismissed"], int]:
    """Stop listing a file's bad rows, until it is read again."""
    return {"dismissed": failures.dismiss_bad_rows(app_state.workspace, file.uri, file.source, get_user_name(request))}
