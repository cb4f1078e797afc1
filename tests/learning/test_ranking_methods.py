"""Trains every probe, click and rating method on synthetic rows, and checks that it learns their pattern."""

import numpy as np
import polars as pl
import pytest

from content_models.durations import SECONDS_PER_DAY
from support import mark_slow, parse_json_lines, run_cli
from understanding.behaviour.simulation import SimulatedItem, simulate_events
from understanding.errors import UserError
from understanding.learning import training
from understanding.learning.tasks.probe import ProbeTask
from understanding.learning.tasks.rating import RatingTask

KEYWORDS_BY_SUBJECT = {
    "网球": "tennis match serve",
    "股票": "stock market shares",
    "火锅": "spicy hotpot dinner",
    "火箭": "rocket launch orbit",
}
COUNT_COLUMNS = ("view", "share", "like")


def generate_video_rows(row_count, seed):
    """Return videos whose share rate is higher for one subject, for long comedy (小品), and for short news (新闻)."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(row_count):
        subject = rng.choice(list(KEYWORDS_BY_SUBJECT))
        genre = str(rng.choice(["小品", "新闻"]))
        is_long = rng.random() < 0.5
        subject_factor = 4 if subject == "火锅" else 1
        interaction_factor = 3 if is_long == (genre == "小品") else 1
        share_rate = 0.01 * subject_factor * interaction_factor * rng.lognormal(0, 0.1)
        counts = {"view": 10_000, "share": round(share_rate * 10_000), "like": round(share_rate * 50_000)}
        duration_s = 600 if is_long else 20
        rows.append({"id": index, "title": f"今天的{subject}", "label": genre, "duration_s": duration_s, **counts})
    return rows


@pytest.mark.parametrize("method", ProbeTask.methods)
def test_probe_learns_words_and_feature_crosses_without_reading_counts(harness, tmp_path, method):
    rows = generate_video_rows(400, seed=0)
    dev_rows = generate_video_rows(100, seed=1)
    low_exposure_rows = [rows[0] | {"view": 0}, rows[0] | {"view": 2, "share": 2}]
    data_path = harness.write_file("train.jsonl", [*rows, *low_exposure_rows])
    dev_path = harness.write_file("dev.jsonl", dev_rows)
    model_path = tmp_path / "model"
    metrics = training.train("probe", data_path, model_path, dev=dev_path, method=method, target="share/view")
    assert metrics["spearman"] > 0.8
    assert metrics["mae"] < 0.012
    assert "400 rows" in (model_path / "README.md").read_text()

    content_rows = [{column: row[column] for column in row if column not in COUNT_COLUMNS} for row in dev_rows]
    content_path = harness.write_file("content.jsonl", content_rows)
    assert list(training.predict(model_path, content_path)) == list(training.predict(model_path, dev_path))


@pytest.fixture(scope="module")
def challenge_directory(tmp_path_factory):
    """Files in the WeChat 2021 layout. Only the embeddings identify the topics, and `new.csv` has only new items."""
    directory = tmp_path_factory.mktemp("challenge")
    item_indices = range(150)
    items = [SimulatedItem(str(index), str(index % 5), 7 if index >= 100 else 0) for index in item_indices]
    events = simulate_events(items, 150, 8, 15, SECONDS_PER_DAY).select(
        "read_comment",
        "like",
        "click_avatar",
        userid=pl.col("user_id").str.strip_prefix("simulated-"),
        feedid="item_id",
        date_=pl.col("time") // SECONDS_PER_DAY,
        forward="share",
        play=(pl.col("watch_s") * 1000).cast(int),
    )
    events.filter(pl.col("date_") < 8).write_csv(directory / "user_action.csv")
    events.filter(pl.col("feedid").cast(int) >= 100).write_csv(directory / "new.csv")
    item_columns = {
        "feedid": item_indices,
        "authorid": item_indices,
        "videoplayseconds": 30,
        "description": "12 7",
        "bgm_song_id": None,
        "manual_tag_list": "3;9",
    }
    pl.DataFrame(item_columns).write_csv(directory / "feed_info.csv")
    vectors = np.eye(5, 40)[np.array(item_indices) % 5] + np.random.default_rng(0).normal(0, 0.03, (150, 40))
    embeddings = [" ".join(map(str, vector)) + " " for vector in vectors]
    pl.DataFrame({"feedid": item_indices, "feed_embedding": embeddings}).write_csv(directory / "feed_embeddings.csv")
    return directory


@pytest.fixture(scope="module")
def uscp_model(challenge_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uscp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNDERSTANDING_HOME", str(directory / "home"))
        training.train("clicks", challenge_directory, directory / "model", method="uscp")
    return directory / "model"


def test_uscp_ranks_new_items_by_their_embeddings(challenge_directory, uscp_model):
    assert training.evaluate(uscp_model, challenge_directory / "new.csv")["weighted_uauc"] > 0.68


@pytest.mark.slow
def test_deepfm_without_embeddings_ranks_new_items_at_random(challenge_directory, tmp_path):
    training.train("clicks", challenge_directory, tmp_path / "model", method="deepfm")
    metrics = training.evaluate(tmp_path / "model", challenge_directory / "new.csv")
    assert metrics["weighted_uauc"] == pytest.approx(0.5, abs=0.05)


def test_click_predictions_cover_unknown_ids_and_are_independent_of_other_rows(uscp_model, harness):
    data_path = harness.write_file("test_a.csv", "userid,feedid,device\n1,101,1\nnobody,nothing,1\n2,,1\n")
    output = run_cli("predict", uscp_model, data_path, expected_status=3).stdout
    existing_user, unknown_user, invalid = parse_json_lines(output)
    assert set(existing_user["scores"]) == {"like", "share", "read_comment", "click_avatar"}
    assert 0 < unknown_user["scores"]["like"] < 0.5
    assert "line 4: it has no `item_id`" in invalid["error"]
    single_row_path = harness.write_file("single.csv", "userid,feedid,device\n1,101,1\n")
    assert list(training.predict(uscp_model, single_row_path)) == [existing_user]


@pytest.mark.parametrize("method", mark_slow(["wide-deep", "xdeepfm", "mmoe"], "xdeepfm", "mmoe"))
def test_click_model_learns_item_popularity(challenge_directory, tmp_path, method):
    model_path = tmp_path / "model"
    metrics = training.train("clicks", challenge_directory, model_path, method=method, target="like,read_comment")
    assert metrics["weighted_uauc"] > 0.58


@pytest.fixture(scope="module")
def film_directory(tmp_path_factory):
    """Ratings in which each user prefers one subject. The last 20 films are rated only in `new.csv`."""
    directory = tmp_path_factory.mktemp("films")
    rng = np.random.default_rng(0)
    keywords = list(KEYWORDS_BY_SUBJECT.values())
    film_ids = range(100)
    plots = [
        " ".join(rng.permutation([*keywords[index % 4].split(), "a", "story", f"no{index}"])) for index in film_ids
    ]
    titles = [f"Film {index}" for index in film_ids]
    pl.DataFrame({"id": film_ids, "title": titles, "plot": plots}).write_ndjson(directory / "items.jsonl")

    user_ids, item_ids = np.nonzero(rng.random((160, 100)) < 0.4)
    values = np.where(user_ids % 4 == item_ids % 4, 4.5, 2) + rng.normal(0, 0.3, len(user_ids))
    ratings = pl.DataFrame({"user_id": user_ids, "item_id": item_ids, "rating": values})
    old_film_ratings = ratings.filter(pl.col("item_id") < 80).sample(fraction=1, shuffle=True, seed=0)
    old_film_ratings[500:].write_csv(directory / "train.csv")
    old_film_ratings[:500].write_csv(directory / "dev.csv")
    ratings.filter(pl.col("item_id") >= 80).write_csv(directory / "new.csv")
    return directory


@pytest.mark.parametrize("method", RatingTask.methods)
def test_rating_model_learns_preferences_and_needs_text_for_new_films(film_directory, tmp_path, method):
    metrics = training.train(
        "rating",
        film_directory / "train.csv",
        tmp_path / "model",
        dev=film_directory / "dev.csv",
        items=[film_directory / "items.jsonl"],
        method=method,
        epochs=1,
    )
    assert metrics["rmse"] < 0.4
    cold_start_rmse = training.evaluate(tmp_path / "model", film_directory / "new.csv")["rmse"]
    if method == "pmf":
        assert cold_start_rmse > 1
    else:
        assert cold_start_rmse < 0.6


@pytest.mark.slow
def test_rating_model_predicts_for_an_unseen_film_and_user(film_directory, harness, tmp_path):
    model_path = tmp_path / "model"
    input_options = ["--data", film_directory / "train.csv", "--items", film_directory / "items.jsonl"]
    run_cli("train", "rating", *input_options, "--out", model_path, "--epochs", 1)
    items_path = harness.write_file("new_items.csv", "id,title,plot\nx,Ace,a tennis match story serve\n")
    data_path = harness.write_file("pairs.csv", "user_id,item_id\n0,x\n1,x\nnobody,nothing\n")
    output = run_cli("predict", model_path, data_path, "--items", items_path).stdout
    tennis_user, other_user, unknown_user = parse_json_lines(output)
    assert tennis_user["score"] > 3.7
    assert other_user["score"] < 2.5
    assert unknown_user["score"] == pytest.approx(2.6, abs=0.4)


def test_bert_deepfm_ranks_new_films_by_their_text(film_directory, tmp_path):
    model_path = tmp_path / "model"
    item_paths = [film_directory / "items.jsonl"]
    training.train(
        "clicks", film_directory / "train.csv", model_path, items=item_paths, method="bert-deepfm", epochs=12
    )
    assert training.evaluate(model_path, film_directory / "new.csv")["uauc_like"] > 0.9


@pytest.mark.parametrize(
    ("task", "content", "target", "expected_error"),
    [
        ("probe", "title,share,view\n" + "a,1,9\n" * 20, None, "needs --target"),
        ("probe", "title,share,view\n" + "a,1,9\n" * 20, "share/view", "not all the same"),
        ("probe", "title,share,view\na,many,9\n", "share/view", "line 2: share: 'many' is not a number"),
        ("probe", "title,share\na,1\n", "share/view", "no `view`; the headers seen are title, share"),
        ("rating", "user_id,item_id,rating\n1,1,\n", None, "line 2: it has no `rating`"),
        ("rating", "user_id,item_id,rating\n1,1,5\n", None, "needs 100 ratings"),
        ("clicks", "user_id,item_id,click\n" + "".join(f"{user},1,1\n" for user in range(200)), None, "and without"),
        ("clicks", "user_id,item_id,click\n1,1,1\n", "clack", "'clack' is no"),
    ],
    ids=[
        "no target",
        "constant target",
        "invalid number",
        "missing column",
        "missing rating",
        "too few ratings",
        "constant action",
        "unknown action",
    ],
)
def test_unusable_training_file_is_rejected_before_any_output(harness, tmp_path, task, content, target, expected_error):
    with pytest.raises(UserError, match=expected_error):
        training.train(task, harness.write_file("rows.csv", content), tmp_path / "model", target=target)
    assert not (tmp_path / "model").exists()
