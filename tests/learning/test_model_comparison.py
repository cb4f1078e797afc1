"""Tests the arithmetic of class projection, per-class scores, recommendations and drift, with no model."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from content_models.logits import log_softmax
from understanding.components.category.projection import ClassProjection, LevelLogits
from understanding.learning.class_report import compute_class_scores, list_confusions
from understanding.learning.item_task import NO_LABEL
from understanding.learning.references import is_significant_gain
from understanding.pipeline.task import Evaluation
from understanding.pipeline.task_registry import load_task_class
from understanding.services.drift import Sample, SourceDrift
from understanding.taxonomy.classes import Taxonomy, TaxonomyClass
from understanding.taxonomy.model_classes import ModelClasses, find_recorded_class

TAXONOMY = Taxonomy.from_paths([("a", "x"), ("a", "y"), ("b",), ("c", "z")])


def project_probabilities(labels, probabilities, zero_shot_logits=None):
    output_classes = [label and TAXONOMY.find_class(label) for label in labels]
    projection = ClassProjection(ModelClasses(TAXONOMY, output_classes))
    logits = projection.project_outputs(np.log(probabilities), zero_shot_logits)
    return LevelLogits(*(np.exp(log_softmax(level_logits)) for level_logits in logits))


def test_merged_outputs_are_added_and_a_removed_one_is_dropped():
    probabilities = project_probabilities(["a/x", "b", "b", None], [0.2, 0.15, 0.15, 0.5])
    assert probabilities.first_levels == pytest.approx([0.4, 0.6, 0])


def test_first_level_output_is_divided_among_its_leaves_by_name():
    zero_shot_logits = LevelLogits(np.log([0.1, 0.8, 0.1]), np.log([0.03, 0.01, 0.9, 0.06]))
    probabilities = project_probabilities(["a", "b", "c"], [0.8, 0.1, 0.1], zero_shot_logits)
    assert probabilities.leaves == pytest.approx([0.6, 0.2, 0.1, 0.1])


@given(st.lists(st.sampled_from([None, "a", "a/x", "a/y", "b", "c", "c/z"]), min_size=2), st.integers(0, 1000))
def test_each_first_level_has_the_probability_of_its_leaves(labels, seed):
    rng = np.random.default_rng(seed)
    zero_shot_logits = LevelLogits(rng.normal(0, 10, (5, 3)), rng.normal(0, 10, (5, 4)))
    model_probabilities = np.exp(log_softmax(rng.normal(0, 20, (5, len(labels)))))
    probabilities = project_probabilities(labels, model_probabilities, zero_shot_logits)
    assert np.add.reduceat(probabilities.leaves, [0, 2, 3], axis=1) == pytest.approx(probabilities.first_levels)


def test_recorded_id_outranks_a_reused_name_and_finds_a_renamed_first_level():
    leaves = [("1", ("运动", "网球")), ("2", ("体育",))]
    taxonomy = Taxonomy(tuple(TaxonomyClass(class_id, path, path) for class_id, path in leaves))
    class_ids = {"球类": "球类", "球类/网球": "1", "运动": "2"}
    assert find_recorded_class(taxonomy, class_ids, ["运动"]).path == ("体育",)
    assert find_recorded_class(taxonomy, class_ids, ["球类"]).path == ("运动",)


def test_class_scores_and_confusions_count_each_pair():
    pairs = [("a", "a"), ("a", "b"), ("a", "b"), ("b", "b"), ("c", NO_LABEL)]
    assert [tuple(scores.model_dump().values()) for scores in compute_class_scores(pairs)] == [
        ("a", 1, 0.3333, 0.5, 3),
        ("b", 0.3333, 1, 0.5, 1),
        ("c", None, 0, 0, 1),
    ]
    assert list_confusions(pairs)[0].model_dump() == {"expected": "a", "predicted": "b", "count": 2}


@pytest.mark.parametrize(("win_count", "loss_count", "expected"), [(0, 0, False), (12, 9, False), (16, 5, True)])
def test_small_gain_is_not_significant(win_count, loss_count, expected):
    pairs = [("a", "a")] * win_count + [("a", "b")] * loss_count
    reference_pairs = [("a", "b")] * win_count + [("a", "a")] * loss_count
    assert is_significant_gain(Evaluation({}, pairs), Evaluation({}, reference_pairs)) is expected


@pytest.mark.parametrize(
    ("task", "label", "prediction"),
    [
        ("tags", ["温网"], {"tags": ["温布尔登"]}),
        ("tag-mapping", ["温网"], {"mapped_tags": [{"name": "温布尔登"}]}),
        ("video-tags", {("温网",)}, {"tags": ["温布尔登"]}),
    ],
)
def test_renamed_tag_still_matches_its_former_name(harness, task, label, prediction):
    (harness.home / "tags.csv").write_text("name,aliases\n温布尔登,温网\n")
    harness.write_settings("vocabulary = 'tags.csv'")
    main_score, *_ = load_task_class(task)().compute_metrics([label], [prediction]).values()
    assert main_score == 1


@given(st.integers(0, 1000))
def test_sampling_noise_over_many_classes_raises_no_drift_alert(seed):
    rng = np.random.default_rng(seed)
    recent, reference = (Sample(Counter(map(str, rng.integers(59, size=size)))) for size in (60, 300))
    assert SourceDrift("", recent, reference, "source").list_alerts() == []


def test_lower_confidence_and_more_corrections_raise_drift_alerts():
    reference = Sample(Counter(a=100), 100, 90, Counter(tags=1))
    recent = Sample(Counter(a=100), 100, 70, Counter(tags=10))
    assert SourceDrift("", recent, reference, "source").list_alerts() == ["confidence", "corrections"]
