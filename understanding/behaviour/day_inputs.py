"""Finds the raw events that each day's impressions are merged from, and reads them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive_state import DayInput
from understanding.behaviour.event_merging import DAY_EXPRESSION, describe_file
from understanding.behaviour.origins import RAW_SCHEMA, OriginStore
from understanding.store.event_origins import RELEASED_ORIGIN_NAME, Origin, Segment

ROWS_PER_BATCH = 1_000_000
"""Consecutive days are processed together up to about this many rows."""
IMPLIED_ACTION_DAYS = 7
"""A file of actions says nothing about impressions that are more days than this from its first and last events."""

type InputsByDay = Mapping[int, Sequence[DayInput]]


def list_day_inputs(origins: Sequence[Origin]) -> dict[int, list[DayInput]]:
    """Return the sorted inputs of each day that has events."""
    # By source and action: the days that a file of that action spans.
    covered_days: defaultdict[tuple[str | None, str], set[int]] = defaultdict(set)
    for origin in origins:
        for action in {action for segment in origin.segments for action in segment.implied_actions}:
            segments = [segment for segment in origin.segments if action in segment.implied_actions]
            first_day, last_day = _get_day_span(segments)
            covered_days[origin.source, action].update(range(first_day, last_day + 1))
    inputs_by_day = defaultdict(list)
    for origin in origins:
        if not origin.segments:
            continue
        first_day, last_day = _get_day_span(origin.segments)
        if not any(segment.logs_actions for segment in origin.segments):
            last_day += 1  # all of its actions may have come after midnight
        is_released = origin.name == RELEASED_ORIGIN_NAME
        coverage = [
            (action, days) for (source, action), days in covered_days.items() if source == origin.source or is_released
        ]
        for segment in origin.segments:
            for day in segment.day_digests:
                near_days = range(
                    max(first_day, day - IMPLIED_ACTION_DAYS), min(last_day, day + IMPLIED_ACTION_DAYS) + 1
                )
                actions = {action for action, days in coverage if not days.isdisjoint(near_days)}
                implied_actions = tuple(sorted(actions.difference(segment.complete_actions)))
                inputs_by_day[day].append(
                    DayInput(segment.day_digests[day], implied_actions, is_released, segment.name)
                )
    return {day: sorted(inputs_by_day[day]) for day in sorted(inputs_by_day)}


def _get_day_span(segments: Iterable[Segment]) -> tuple[int, int]:
    days = [day for segment in segments for day in segment.day_digests]
    return min(days), max(days)


def find_changed_inputs(old_inputs: InputsByDay, new_inputs: InputsByDay) -> dict[int, list[DayInput]]:
    """Return the inputs that only one of the two has. A rewritten segment with the same events on a day is equal."""
    changed_inputs = {}
    for day in old_inputs.keys() | new_inputs.keys():
        old_by_content = {day_input._replace(segment_name=""): day_input for day_input in old_inputs.get(day, ())}
        new_by_content = {day_input._replace(segment_name=""): day_input for day_input in new_inputs.get(day, ())}
        if contents := old_by_content.keys() ^ new_by_content.keys():
            inputs_by_content = old_by_content | new_by_content
            changed_inputs[day] = [inputs_by_content[content] for content in contents]
    return changed_inputs


def add_adjacent_days(days: Iterable[int]) -> set[int]:
    """Return `days` with the day before and after each. Only their events affect the impressions of `days`."""
    return {day + offset for day in days for offset in (-1, 0, 1)}


def split_days(days: Sequence[int], row_counts: Mapping[int, float]) -> Iterator[list[int]]:
    """Yield consecutive parts of `days`, each with about `ROWS_PER_BATCH` of their `row_counts`, or with one day."""
    batch = []
    row_count = 0.0
    for day in days:
        batch.append(day)
        row_count += row_counts[day]
        if row_count >= ROWS_PER_BATCH or day == days[-1]:
            yield batch
            batch = []
            row_count = 0


def estimate_event_counts(origins: Iterable[Origin]) -> dict[int, float]:
    """Return each day's number of raw events, taking those of a segment as spread evenly over its days."""
    event_counts: defaultdict[int, float] = defaultdict(float)
    for origin in origins:
        for segment in origin.segments:
            for day in segment.day_digests:
                event_counts[day] += segment.row_count / len(segment.day_digests)
    return event_counts


def scan_events(store: OriginStore, days: Iterable[int], inputs_by_day: InputsByDay) -> pl.LazyFrame:
    """Return the raw events of `days`, with the implied actions filled in and the columns of `describe_file`."""
    days_by_input = defaultdict(list)
    for day in sorted(days):
        for day_input in inputs_by_day.get(day, ()):
            days_by_input[day_input._replace(digest=0)].append(day)
    frames = [pl.LazyFrame(schema=RAW_SCHEMA).with_columns(describe_file(0))]
    for file_index, (day_input, input_days) in enumerate(days_by_input.items()):
        # The time range lets Parquet skip row groups.
        is_in_range = pl.col("time").is_between(input_days[0] * SECONDS_PER_DAY, (input_days[-1] + 1) * SECONDS_PER_DAY)
        events = store.scan_segment(day_input.segment_name).filter(is_in_range, DAY_EXPRESSION.is_in(input_days))
        events = events.with_columns(describe_file(file_index, is_merged=day_input.is_merged))
        frames.append(events.with_columns(pl.col(action).fill_null(False) for action in day_input.implied_actions))
    return pl.concat(frames)
