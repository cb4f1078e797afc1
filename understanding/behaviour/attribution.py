"""Attributes the events of one user and one item to impressions, where their scenes and days do not settle that.

An impression is identified by its day, its scene and, for a shared user id, a viewer index. An event moves back by one
day at most, and whether it moves depends only on the events of those two days. A day's impressions can therefore be
derived from the events of that day and the two adjacent ones.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from content_models.durations import SECONDS_PER_DAY

JOIN_WINDOW_S = 3600
"""After midnight UTC, a follow-up joins the previous day's impression if it is this close to the preceding event."""


@dataclass(slots=True)
class AttributedEvent:
    """The fields of an event that attribution reads. It overwrites `scene`, and sets the last two fields."""

    time: float
    day: int
    scene: str | None
    request_id: str | None
    is_follow_up: bool
    """Whether the event reports a reaction, and so may belong to an impression that another row reported."""
    is_bare: bool
    """Whether the event's file logs no action at all."""
    action_mask: int
    occurrence: int
    """Distinguishes the rows of one file that have a shared user id and the same time."""
    moves_back: bool = False
    viewer_index: int = 0


def attribute_events(events: Sequence[AttributedEvent], *, is_shared: bool) -> None:
    """Attribute `events`, which are in time order. `is_shared` means that many viewers have their user id."""
    if events[0].day != events[-1].day:
        _join_across_midnight(events)
    events_by_day = defaultdict(list)
    for event in events:
        events_by_day[event.day - event.moves_back].append(event)
    for day_events in events_by_day.values():
        if len({event.scene for event in day_events}) > 1:
            _resolve_scenes(day_events)
        if is_shared:
            for scene in {event.scene for event in day_events}:
                _assign_viewers([event for event in day_events if event.scene == scene])


def _join_across_midnight(events: Sequence[AttributedEvent]) -> None:
    """Set `moves_back` on each follow-up that continues an impression of the previous day."""
    request_days = {(event.request_id, event.day) for event in events if event.request_id and not event.is_follow_up}
    last_event_by_scene: dict[str | None, AttributedEvent] = {}  # in order of time
    for event in events:
        if event.is_follow_up and (event.request_id, event.day) not in request_days:
            preceding_events = [
                other
                for scene, other in last_event_by_scene.items()
                if scene == event.scene or None in (scene, event.scene)
            ]
            if (event.request_id, event.day - 1) in request_days:
                event.moves_back = True
            elif preceding_events:
                event.moves_back = _continues_previous_day(event, preceding_events[-1])
        last_event_by_scene.pop(event.scene, None)
        last_event_by_scene[event.scene] = event


def _continues_previous_day(event: AttributedEvent, preceding_event: AttributedEvent) -> bool:
    gap_s = event.time - preceding_event.time
    if preceding_event.day == event.day:
        return preceding_event.moves_back and gap_s <= JOIN_WINDOW_S
    # A file that logs no action has its actions in other files, however late they come.
    awaits_actions = preceding_event.is_bare and event.action_mask != 0
    return gap_s <= (SECONDS_PER_DAY if awaits_actions else JOIN_WINDOW_S)


def _resolve_scenes(events: Sequence[AttributedEvent]) -> None:
    """Give a follow-up the scene of its request, and fill in a scene that an impression or its follow-up lacks."""
    scene_by_request = {
        event.request_id: event.scene for event in events if event.request_id and event.scene and not event.is_follow_up
    }
    for event in events:
        if event.is_follow_up and event.request_id:
            event.scene = scene_by_request.get(event.request_id, event.scene)

    shown_scenes = {event.scene for event in events if not event.is_follow_up}
    unshown_scenes = [event.scene for event in events if event.scene not in shown_scenes and event.scene]
    if None in shown_scenes and unshown_scenes:
        for event in events:
            if event.scene is None and not event.is_follow_up:
                event.scene = unshown_scenes[0]

    # Clocks differ, so a follow-up that precedes every impression takes the scene of the first.
    current_scene = next(event.scene for event in events if event.scene or not event.is_follow_up)
    for event in events:
        if event.scene or not event.is_follow_up:
            current_scene = event.scene
        else:
            event.scene = current_scene


def _assign_viewers(events: Sequence[AttributedEvent]) -> None:
    """Make each impression row a viewer of its own, and distribute the follow-ups among those viewers.

    A follow-up goes to the viewer of its request. Otherwise the k-th click goes to the k-th viewer, and so on for each
    combination of actions, which gives the right counts although the true viewer is unknown.
    """
    index_by_viewer: dict[Hashable, int] = {}
    for event in events:
        if not event.is_follow_up:
            viewer = event.request_id or (event.time, event.occurrence)
            event.viewer_index = index_by_viewer.setdefault(viewer, len(index_by_viewer))
    last_index = max(len(index_by_viewer) - 1, 0)
    index_by_follow_up: dict[Hashable, int] = {}
    counts_by_mask: Counter[int] = Counter()
    for event in events:
        if not event.is_follow_up:
            continue
        if event.request_id in index_by_viewer:
            event.viewer_index = index_by_viewer[event.request_id]
            continue
        follow_up = (event.action_mask, event.request_id or (event.time, event.occurrence))
        if follow_up not in index_by_follow_up:
            index_by_follow_up[follow_up] = counts_by_mask[event.action_mask]
            counts_by_mask[event.action_mask] += 1
        viewer_index = index_by_follow_up[follow_up]
        event.viewer_index = viewer_index if event.action_mask else min(viewer_index, last_index)
