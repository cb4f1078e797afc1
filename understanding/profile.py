"""The profile, which holds all that is known about one item.

A list is sorted by score, or in time or text order. Field names are stored and exported, so they never change.
"""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Kind = Literal["article", "video"]
State = Literal["pending", "done", "failed"]
PublisherKind = Literal["author", "source"]
TtlClass = Literal["hours", "days", "weeks", "evergreen"]
TTL_CLASSES: tuple[TtlClass, ...] = get_args(TtlClass)

Action = Literal[
    "click",
    "like",
    "share",
    "comment",
    "read_comment",
    "click_avatar",
    "follow",
    "favorite",
    "finish",
    "dislike",
    "report",
]
Amount = Literal["follow_on", "watch_s", "rating"]
Demographic = Literal["age", "female"]
"""The mean age of the users who acted on an item, and the fraction of them who are women."""
Measure = Literal[Action, Amount, Demographic]

ACTIONS: tuple[str, ...] = get_args(Action)
NEGATIVE_ACTIONS = ("dislike", "report")
POSITIVE_ACTIONS = tuple(action for action in ACTIONS if action not in NEGATIVE_ACTIONS)
AMOUNTS: tuple[str, ...] = get_args(Amount)
MEASURES: tuple[str, ...] = get_args(Measure)

ENTITY_TYPES = (
    "person organization place car game video book music food attraction fashion health antique military product"
).split()
"""The built-in types of an `Entity`. A trained model can have others."""

_HEADLINE_BODY_LENGTH = 40


class Record(BaseModel):
    """A model that builds its validator on first use, so that a command pays only for the types that it uses."""

    model_config = ConfigDict(defer_build=True)


class Category(Record):
    """A class of one or two levels, and the model, mapping, generated label or correction that assigned it."""

    id: str | None = None
    """The id in the taxonomy, or None for a class that exists only in a trained model."""
    path: list[str]
    path_en: list[str]
    score: float
    """The probability of the first level."""
    leaf_score: float | None = None
    """The probability of the whole path, if a model chose its second level."""
    margin: float | None = None
    """`score` minus the probability of the second most probable first level."""
    source: str


class Tag(Record):
    """A keyword of the item."""

    id: str | None = None
    """The id in the team's vocabulary, or None for a tag outside it."""
    name: str
    score: float
    sources: list[str]
    """Any of `text`, `ocr`, `subtitles`, `speech`, `picture`, `face`, `entity`, `meaning`, `broader`, `mapped`,
    `editor`, `model-labelled` and `correction`."""
    stable_id: str | None = Field(None, exclude_if=lambda stable_id: stable_id is None)
    """`id`, or else `name:` and the normalised name. It is set when a profile is read, and is not stored."""


class Entity(Record):
    """A named entity at the character offsets `start` to `end` of `field`."""

    text: str
    type: str
    field: Literal["title", "body", "video.ocr.topic", "video.embedded_title"]
    start: int
    end: int
    score: float
    corrected: bool = False


class MappedTag(Record):
    """The team's tag for the source's tag `external`."""

    external: str
    id: str | None = None
    name: str
    name_en: str
    score: float


class LabelShare(Record):
    """The mean probability of one class."""

    label: str
    share: float


class Sentiment(Record):
    """The sentiment of an item's comments."""

    label: str
    shares: list[LabelShare]
    """Each class's mean probability over the comments."""
    comments: int
    """The number of comments that were classified."""
    source: str


QualityLabel = Literal["clickbait", "advertisement", "scam", "offensive", "vulgar", "low_information"]
QUALITY_LABELS: tuple[QualityLabel, ...] = get_args(QualityLabel)
QUALITY_FLAG_SCORE = 0.5
"""The score from which a label has evidence, and matches the `quality_flag` filter."""
ContactType = Literal["phone", "wechat_id", "qq_id", "chat_id", "email", "link", "qr_code"]
VideoDefect = Literal["low_resolution", "blur", "black_bars", "still_image"]


class ContactDetail(Record):
    """A way to reach someone outside the feed."""

    type: ContactType
    text: str
    """As it is written in `field`."""
    value: str
    """In lower case, and without the spelling or spacing that disguised it."""
    field: str


class QualityEvidence(Record):
    """The sentences that contributed most to a high score, after normalisation."""

    label: QualityLabel
    text: str


class MatchedWord(Record):
    """An entry of the `quality_words` table that the item contains. It raises the score of `label` to `score`."""

    word: str
    label: QualityLabel
    score: float = Field(ge=0, le=1)


class QualityScores(Record):
    """The probability that the item is each kind of unwanted content, and what was found in it."""

    clickbait: float = 0
    advertisement: float = 0
    scam: float = 0
    offensive: float = 0
    vulgar: float = 0
    low_information: float = 0
    contact_details: list[ContactDetail] = []
    video_defects: list[VideoDefect] = []
    evidence: list[QualityEvidence] = []
    matched_words: list[MatchedWord] = []
    corrected_labels: list[QualityLabel] = []
    """The labels whose score an editor has set to 1 or 0."""
    source: str

    @property
    def scores(self) -> dict[QualityLabel, float]:
        """The score of each label."""
        return {label: getattr(self, label) for label in QUALITY_LABELS}

    @property
    def flagged_labels(self) -> list[QualityLabel]:
        """The labels whose score is at least `QUALITY_FLAG_SCORE`."""
        return [label for label in QUALITY_LABELS if getattr(self, label) >= QUALITY_FLAG_SCORE]


class Timeliness(Record):
    """How long an item stays current. A stale item is searchable, but is not recommended, pooled or probed."""

    ttl_class: TtlClass
    stale_at: datetime | None = None
    """None for an item that is evergreen or has no publication date."""
    stale: bool = False
    """Whether `stale_at` has passed. It is set when a profile is read."""


class Region(Record):
    """A location that the item is about."""

    code: str
    """The GB/T 2260 code of a Chinese division, or the ISO 3166-1 alpha-2 code of a country."""
    path: list[str]
    """The names from the province down, or the country's name."""
    path_en: list[str]
    score: float
    local: bool = False
    """Whether the item is of interest only in this region, and so is recommended only to its users."""


class Shot(Record):
    """The part of a video between two cuts."""

    start_s: float
    end_s: float


class TimedLine(Record):
    """A line of text that is shown or spoken from `start_s` to `end_s`."""

    text: str
    start_s: float
    end_s: float


class OcrLine(TimedLine):
    """A line of on-screen text, and its role in the video."""

    role: Literal["topic", "caption", "scene"] = "scene"


class Ocr(Record):
    """A video's on-screen text. `topic` is its headline."""

    topic: str = ""
    lines: list[OcrLine] = []


class Watermark(Record):
    """The platform whose watermark a video has, and the start of its end card."""

    platform: str
    end_card_s: float | None


CropRatio = Literal["16:9", "4:3", "1:1", "3:4"]


class Cover(Record):
    """A candidate cover image."""

    uri: str
    time_s: float | None
    """The time of the frame, or None for a picture or for the image that the feed supplied."""
    score: float
    crops: dict[CropRatio, list[int]] = {}
    """For each aspect ratio, the left, top, width and height of the best crop, in pixels."""
    corrected: bool = False


class Person(Record):
    """A face that matches one in the gallery."""

    name: str
    score: float
    times_s: list[float]
    """A sample of the times at which the face is visible."""


class Video(Record):
    """The fields that only a video has."""

    duration_s: float
    width: int
    height: int
    shots: list[Shot]
    ocr: Ocr | None = None
    watermark: Watermark | None = None
    covers: list[Cover] = []
    gif: str | None = None
    people: list[Person] | None = None
    sound: Category | None = None
    speech: list[TimedLine] | None = None
    subtitles: list[TimedLine] = []
    """From the item's subtitle file, or else from a track of the video."""
    embedded_title: str | None = None
    """The title in the container's metadata."""
    notes: list[str] = []
    """What could not be read, and how to correct that."""


ImageRole = Literal["photo", "document", "qr_code", "banner", "divider", "icon", "placeholder"]
CONTENT_IMAGE_ROLES = ("photo", "document")
"""A `document` is mostly text, as a screenshot is, and a `photo` is any other picture that belongs to the content."""


class Picture(Record):
    """One of an item's pictures, with its size as a viewer shows it."""

    uri: str
    width: int
    height: int
    text: str
    """The text in the picture, with a line for each paragraph."""
    has_qr_code: bool
    role: ImageRole


class GeneratedTitle(Record):
    """A title for an item that has no usable one."""

    text: str
    source: str
    """`ocr`, `speech`, `subtitles`, `text`, `tags` or `model`."""


ModerationStatus = Literal["allowed", "quarantined"]


class Moderation(Record):
    """Whether the item may be served to readers."""

    status: ModerationStatus
    reasons: list[str] = []
    """The names of the rules that quarantine the item, or the reasons that an editor gave."""
    source: str
    """The quality model whose scores the rules read, `correction`, or `previous` if that model has since failed."""

    @property
    def is_corrected(self) -> bool:
        return self.source == "correction"


class PublisherRates(Record):
    """The fractions of one author's or one source's recent items that are quarantined, duplicates and clickbait."""

    name: str
    items: int
    quarantined: float
    duplicate: float
    clickbait: float


class Rate(Record):
    """The mean of one measure over an item's impressions."""

    value: float
    """`adjusted`, or else `raw`, smoothed towards the mean, more strongly for fewer impressions."""
    raw: float
    confidence: float
    """The weight of the item's own impressions in `value`, from 0 to 1."""
    adjusted: float | None = Field(None, exclude_if=lambda adjusted: adjusted is None)
    """`raw` corrected for the scenes and positions that the item was shown in, unless that equals `raw`."""

    @property
    def observed(self) -> float:
        """The corrected rate before smoothing."""
        return self.raw if self.adjusted is None else self.adjusted


class Engagement(Record):
    """An impression count, and the rate of each measure."""

    exposures: int
    rates: dict[str, Rate]


class CoverFeedback(Record):
    """The impressions, clicks and shares of one cover."""

    exposures: int
    clicks: int
    shares: int


class Behaviour(Engagement):
    """An item's engagement in total, by scene and by cover."""

    scenes: dict[str, Engagement] = {}
    covers: dict[str, CoverFeedback] = {}
    """The keys are the covers' file names."""


class ProbeScores(Record):
    """The predicted value of each measure, and the model that predicted it."""

    scores: dict[str, float]
    source: str
    initial_scores: dict[str, float] = {}
    """The item's first prediction, which never changes."""
    initial_exposures: int | None = None
    """The item's impression count at its first prediction. From `well_exposed` on, that model had seen its rates."""


TopicKind = Literal["long", "recent", "hot", "cluster"]


class Membership(Record):
    """A topic or a tag cluster that the item belongs to."""

    id: str
    kind: TopicKind
    title: str
    score: float


CorrectedField = Literal[
    "category", "tags", "entities", "cover", "quality", "moderation", "duplicates", "timeliness", "regions", "images"
]
LabelTask = Literal["category", "tags", "entities"]
"""A task that is retrained on corrections, and that a language model can generate labels for."""
MODEL_LABELLED = "model-labelled"
"""The source of a category or a tag that a language model generated."""


class Correction(Record):
    """An editor's value for `field`, which overrides the stage's output until it is undone."""

    id: int
    item_id: str
    revision: int
    field: CorrectedField
    value: dict[str, Any]
    made_by: str
    made_at: datetime
    undone_by: str | None = None
    undone_at: datetime | None = None
    action_id: int | None = Field(None, exclude_if=lambda action_id: action_id is None)
    """The `EditorAction` that made it, unless it is older than the log."""

    @property
    def summary(self) -> str:
        """A short description of `value`, for lists."""
        value = self.value
        match self.field:
            case "category":
                return f"category {'/'.join(value['path'])}"
            case "tags":
                return f"{'add' if value['keep'] else 'remove'} tag {value['name']}"
            case "entities":
                return f"{value['text']} is {'no entity' if value['type'] == 'none' else value['type']}"
            case "quality":
                return f"{'is' if value['applies'] else 'is not'} {value['label']}"
            case "moderation":
                return value["status"]
            case "timeliness":
                return f"ttl_class {value['ttl_class']}"
            case "regions":
                names = [region["path"][-1] + (" (local)" if region["local"] else "") for region in value["regions"]]
                return f"regions {', '.join(names) or 'none'}"
            case "images":
                return f"a picture's role {value['role']}" if "role" in value else "a picture's text"
            case "cover":
                if "crops" in value:
                    return f"the cover's crop for {', '.join(value['crops'])}"
                time_s = value["cover"]["time_s"]
                return "a picture as the cover" if time_s is None else f"the cover at {time_s:.1f} s"
            case "duplicates":
                return "the copy to keep" if "keep" in value else f"not a copy of {', '.join(value['not_copy_of'])}"


class StageError(Record):
    """The cause of one stage's failure on an item."""

    stage: str
    message: str


class Profile(Record):
    """An item's content, and all that the components concluded about it."""

    id: str
    kind: Kind
    language: str | None = None
    title: str = ""
    generated_title: GeneratedTitle | None = None
    body: str = ""
    revision: int
    state: State
    updated_at: datetime
    """The `updated_at` of the last edit, or that edit's ingestion time if its row had none."""
    arrived_at: datetime | None = None
    """The time of the first ingestion."""
    changed_at: datetime | None = None
    """The time at which any field was last written. It is set when a profile is read."""
    category: Category | None = None
    tags: list[Tag] = Field(default_factory=list)
    entities: list[Entity] = Field(default_factory=list)
    mapped_tags: list[MappedTag] = Field(default_factory=list)
    sentiment: Sentiment | None = None
    quality: QualityScores | None = None
    moderation: Moderation | None = None
    timeliness: Timeliness | None = None
    regions: list[Region] = Field(default_factory=list)
    duplicate_of: str | None = None
    """The best item among its duplicates, unless that is the item itself."""
    original_id: str | None = None
    """The earliest item among its duplicates, which may be the item itself. None if it has no duplicates."""
    video: Video | None = None
    images: list[Picture] = Field(default_factory=list)
    covers: list[Cover] = Field(default_factory=list)
    topics: list[Membership] = Field(default_factory=list)
    clusters: list[Membership] = Field(default_factory=list)
    nodes: list[str] = Field(default_factory=list)
    """The nodes of the knowledge graph that the item mentions."""
    behaviour: Behaviour | None = None
    """The engagement that was measured from events."""
    probe: ProbeScores | None = None
    """The engagement that is predicted from the content."""
    pools: list[str] = Field(default_factory=list)
    """The names of the candidate pools that the item is in."""
    errors: list[StageError] = Field(default_factory=list)
    corrected: list[CorrectedField] = Field(default_factory=list)
    lost_corrections: list[int] = Field(default_factory=list)
    """The ids of corrections that no longer apply after an edit or a taxonomy change. They need review."""
    source: str | None = None
    file: str | None = None
    """The name of the file that last changed the item."""
    author: str | None = None
    published_at: datetime | None = None
    expires_at: datetime | None = None
    cover: str | None = None
    """The image that the feed supplied."""
    source_category: str | None = None
    source_tags: list[str] = Field(default_factory=list)
    extra: dict[str, Any] = Field(default_factory=dict)
    """The feed's other columns that the `publish_columns` setting names."""
    extensions: dict[str, Any] = Field(default_factory=dict)
    """The output of each stage that was added through an entry point, by stage name."""
    provenance: dict[str, str] = Field(default_factory=dict)
    """Each stage's version and model."""

    @property
    def moderation_status(self) -> ModerationStatus:
        """An item that has not been moderated yet is allowed."""
        return self.moderation.status if self.moderation else "allowed"

    @property
    def is_quarantined(self) -> bool:
        return self.moderation_status == "quarantined"

    @property
    def headline(self) -> str:
        """The generated title, or else the title, or else the start of the body."""
        return self.generated_title.text if self.generated_title else self.title or self.body[:_HEADLINE_BODY_LENGTH]

    def get_text_fields(self) -> dict[str, str]:
        """Return the texts that entities are found in, by the name that `Entity.field` uses for each."""
        video = self.video
        return {
            "title": self.title,
            "video.embedded_title": (video.embedded_title or "") if video else "",
            "video.ocr.topic": video.ocr.topic if video and video.ocr else "",
            "body": self.body,
        }


def estimate_measures(behaviour: Behaviour | None, probe: ProbeScores | None) -> dict[str, float]:
    """Return each measure's estimate: its `probe` score, moved towards its observed rate by that rate's confidence."""
    estimates = dict(probe.scores) if probe else {}
    rates = behaviour.rates if behaviour else {}
    for name, rate in rates.items():
        if name in estimates:
            estimates[name] += rate.confidence * (rate.observed - estimates[name])
        else:
            estimates[name] = rate.value
    return estimates


def get_values_at_path(profile: Profile, path: str) -> list[object]:
    """Return the values at the dotted `path` in `profile`. Lists are flattened, and missing values are left out."""
    values: list[object] = [profile]
    for key in path.split("."):
        children = [value.get(key) if isinstance(value, dict) else getattr(value, key, None) for value in values]
        elements = [element for child in children for element in (child if isinstance(child, list) else [child])]
        values = [element for element in elements if element is not None]
    return values
