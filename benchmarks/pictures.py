"""Score the reading of picture posts. `features.py` times it.

photos: a post that is only three photos of one theme of `oasis-beauty`. Every second theme is `dev`.
frames: the same with one frame from each of three clips of an action in `ucf101-11`.
screenshots: a post that is only one tall screenshot of an article.
roles: rendered QR codes, banners, dividers and placeholders, and content that resembles them.
covers: the category of headlines that have an unrelated photo as their cover.
queries: the approximate vectors of search queries, beside the exact ones, among one photo of each theme.
"""

import random
import re
import tomllib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from content_models.model_names import SIGLIP
from content_models.pretrained import download_model
from content_models.vision.image_text import siglip
from harness import Row, create_parts_parser, load_media_rows, load_text_rows, run_cli, run_parts, write_jsonl
from picture_samples import SCREEN_STYLES, render_role_samples, render_screenshot
from understanding import Profile, Store
from understanding.components import Images
from understanding.image.loading import load_image, resize_for_siglip
from understanding.learning.inference import create_setup
from understanding.pipeline.stage import Job
from understanding.pipeline.task import create_item
from understanding.store.media import MediaStore, compute_file_digest

DEFAULT_FONT_PATH = Path("/usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc")
EXPECTED_TAGS = tomllib.loads(Path(__file__).with_name("picture_tags.toml").read_text(encoding="utf-8"))
PHOTOS_PER_POST = 3
FRAME_INDEX = 15
SCREENSHOT_CHARACTERS = 500
MIN_LINE_SIMILARITY = 85
"""The ratio, from 0 to 100, at which a rendered line counts as read."""
MAX_CHARACTER_ERROR_RATE = 0.02
HEADLINE_COUNT = 40
TYPED_QUERY_COUNT = 20


def process_rows(directory: Path, rows: Sequence[Row]) -> list[Profile]:
    """Run `rows`, whose pictures are in `directory`, and return their profiles. A second run reuses the results."""
    run_cli(directory / "home", "run", write_jsonl(directory / "feed.jsonl", rows))
    return Store(directory / "home").get_many(row["id"] for row in rows)


def save_picture(directory: Path, name: str, image: Image.Image) -> str:
    """Write `image` to `directory`, and return `name`."""
    directory.mkdir(exist_ok=True)
    image.save(directory / name, quality=85)
    return name


def list_photos(data_directory: Path, dataset: str = "oasis-beauty") -> list[Path]:
    """Return the paths of a data set's pictures."""
    return [row["video"] for row in load_media_rows(data_directory, dataset)]


def score_posts(directory: Path, dataset: str, images_by_theme: Mapping[str, Sequence[Image.Image]]) -> Iterator[str]:
    """Process a post of each theme's first images, and count those that get a tag from EXPECTED_TAGS."""
    rows = []
    for theme, images in images_by_theme.items():
        names = [save_picture(directory, f"{theme}{index}.jpg", images[index]) for index in range(PHOTOS_PER_POST)]
        rows.append({"id": theme, "images": names})
    first_count = 0
    any_count = 0
    for profile in process_rows(directory, rows):
        is_right = [any(text in tag.name for text in EXPECTED_TAGS[dataset][profile.id]) for tag in profile.tags]
        first_count += any(is_right[:1])
        any_count += any(is_right)
        category = "/".join(profile.category.path) if profile.category else "no category"
        yield f"  {profile.id}: {category}; {' '.join(tag.name for tag in profile.tags)}"
    yield f"{dataset}: of {len(rows)} posts, {any_count} have the right tag, and {first_count} have it first"


def score_photos(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    rows = load_media_rows(data_directory, "oasis-beauty")
    themes = list(EXPECTED_TAGS["oasis-beauty"])[split == "dev" :: 2]
    images_by_theme = {theme: [Image.open(row["video"]) for row in rows if row["group"] == theme] for theme in themes}
    return score_posts(work_directory / f"photos-{split}", "oasis-beauty", images_by_theme)


def score_frames(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    images_by_theme = defaultdict(list)
    for row in {row["group"]: row for row in load_media_rows(data_directory, "ucf101-11", split)}.values():
        with av.open(row["video"]) as container:
            images_by_theme[row["label"]].append(next(islice(container.decode(video=0), FRAME_INDEX, None)).to_image())
    return score_posts(work_directory / f"frames-{split}", "ucf101-11", images_by_theme)


def fold_text(text: str) -> str:
    """Return the letters and digits of `text`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text))


def score_screenshots(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    directory = work_directory / f"screenshots-{split}"
    articles = []
    for dataset in ("wechat_articles", "bbc_news"):
        long_rows = [row for row in load_text_rows(data_directory, dataset, split) if len(row["body"]) > 1000]
        articles += random.Random(0).sample(long_rows, len(SCREEN_STYLES))
    rows = []
    rendered_lines = []
    for index, (article, style) in enumerate(zip(articles, SCREEN_STYLES * 2, strict=True)):
        text = {"title": article["title"], "body": article["body"][:SCREENSHOT_CHARACTERS]}
        image, lines = render_screenshot(text["title"], text["body"], style, font_path)
        rendered_lines.append(lines)
        rows.append({"id": f"picture {index}", "images": [save_picture(directory, f"{index}.jpg", image)]})
        rows.append({"id": f"text {index}", **text})
    profiles = process_rows(directory, rows)
    counts = Counter[str]()
    for lines, picture_profile, text_profile in zip(rendered_lines, profiles[::2], profiles[1::2], strict=True):
        text = fold_text(picture_profile.images[0].text)
        expected_text = fold_text("".join(lines))
        counts["right text"] += Levenshtein.normalized_distance(text, expected_text) <= MAX_CHARACTER_ERROR_RATE
        counts["lines"] += len(lines)
        counts["lost lines"] += sum(
            fuzz.partial_ratio(line, text) < MIN_LINE_SIMILARITY for line in map(fold_text, lines) if line
        )
        counts["same category as the text"] += picture_profile.category.path[0] == text_profile.category.path[0]
        yield f"  {[tag.name for tag in picture_profile.tags]} for {[tag.name for tag in text_profile.tags]}"
    yield f"screenshots: {len(articles)} posts, {dict(counts)}"


def score_roles(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    directory = work_directory / f"roles-{split}"
    samples = list(render_role_samples(list_photos(data_directory), font_path, seed=split))
    names = [save_picture(directory, f"{index}.jpg", image) for index, (_, image) in enumerate(samples)]
    profiles = process_rows(directory, [{"id": name, "images": [name]} for name in names])
    errors = [
        f"{profile.id}: {role} as {profile.images[0].role}"
        for (role, _), profile in zip(samples, profiles, strict=True)
        if profile.images[0].role != role
    ]
    yield f"roles: {len(samples) - len(errors)} of {len(samples)} right {errors}"


def score_covers(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    directory = work_directory / f"covers-{split}"
    rng = random.Random(0)
    headlines = rng.sample(load_text_rows(data_directory, "thucnews_titles", split), HEADLINE_COUNT)
    rows = []
    for headline, path in zip(headlines, rng.sample(list_photos(data_directory), HEADLINE_COUNT), strict=True):
        cover = save_picture(directory, path.name, Image.open(path))
        rows.append({"id": f"covered {cover}", "title": headline["title"], "cover": cover})
        rows.append({"id": f"plain {cover}", "title": headline["title"]})
    classes = [profile.category.path[0] for profile in process_rows(directory, rows)]
    same_count = sum(first == second for first, second in batched(classes, 2, strict=True))
    yield f"covers: {same_count} of {HEADLINE_COUNT} headlines keep their category with an unrelated cover"


def score_queries(data_directory: Path, work_directory: Path, *, split: str, font_path: Path) -> Iterator[str]:
    tags_by_theme = EXPECTED_TAGS["oasis-beauty"]
    paths_by_theme = {row["group"]: row["video"] for row in load_media_rows(data_directory, "oasis-beauty")}
    themes = list(tags_by_theme)[split == "dev" :: 2]
    photo_vectors = siglip.embed_images([resize_for_siglip(load_image(paths_by_theme[theme], 480)) for theme in themes])
    theme_queries = [*themes, *(tags_by_theme[theme][0] for theme in themes)]
    typed_queries = [row["query"] for row in load_text_rows(data_directory, "qbqtc_retrieval")[-TYPED_QUERY_COUNT:]]
    queries = theme_queries + typed_queries
    exact_vectors = siglip.embed_descriptions(queries)
    query_vectors = np.stack(list(map(siglip.embed_query, queries)))
    cosines = (exact_vectors * query_vectors).sum(axis=1)
    errors = (query_vectors - exact_vectors) @ photo_vectors.T
    yield f"queries: {len(queries)} have a mean cosine of {cosines.mean():.4f}, and the lowest is {cosines.min():.4f}"
    yield f"  the RMS error of a query's cosine with a photo is {np.sqrt(np.mean(errors**2)):.4f}"
    for name, vectors in (("exact", exact_vectors), ("approximate", query_vectors)):
        best_indices = (vectors[: len(theme_queries)] @ photo_vectors.T).argmax(axis=1)
        hit_count = (best_indices == np.tile(np.arange(len(themes)), 2)).sum()
        yield f"  {name}: {hit_count} of {len(theme_queries)} English and Chinese theme names find their photo first"


def load_stock_reader() -> Callable[[Path], object]:
    """Return a function that reads and embeds a picture with the stock libraries' defaults."""
    import torch
    from rapidocr import RapidOCR
    from transformers import SiglipVisionModel

    read_text = RapidOCR()
    tower = SiglipVisionModel.from_pretrained(download_model(SIGLIP))

    @torch.inference_mode()
    def read_picture(path: Path) -> object:
        pixels = torch.tensor(np.array(Image.open(path).convert("RGB").resize((224, 224))))
        return read_text(str(path)), tower(pixel_values=pixels.permute(2, 0, 1)[None] / 127.5 - 1)

    return read_picture


def load_picture_reader(media_directory: Path) -> Callable[[Path], object]:
    """Return a function that stores a picture in `media_directory`, and runs the `images` stage on it."""
    stage = Images(replace(create_setup(), media=MediaStore(str(media_directory))))
    stage.load()

    def read_picture(path: Path) -> object:
        key = stage.setup.media.put_file("timed", path, compute_file_digest(path))
        return stage.run([Job(create_item(images=[key]), [stage])])

    return read_picture


PARTS = {
    "photos": score_photos,
    "frames": score_frames,
    "screenshots": score_screenshots,
    "roles": score_roles,
    "covers": score_covers,
    "queries": score_queries,
}


def main() -> None:
    parser = create_parts_parser(__doc__, PARTS, "keeps the pictures and workspaces, which a second run reuses")
    parser.add_argument("--split", choices=("train", "dev"), default="dev")
    parser.add_argument("--font", type=Path, default=DEFAULT_FONT_PATH, help="a font with Chinese characters")
    options = parser.parse_args()
    run_parts(PARTS, options, split=options.split, font_path=options.font)


if __name__ == "__main__":
    main()
