"""The sentences on which the shared encoder and the entity starter are trained. Only `train` splits are read."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from content_models.text.entities.model import Span
from content_models.text.entities.training import UNKNOWN_TYPE, AnnotatedSentence
from content_models.text.passage import split_words
from corpora import Row, load_rows, load_toml, split_examples
from entity_augmentation import join_into_paragraphs, remove_punctuation, replace_names, rng
from entity_teacher import label_informal_texts
from model_labelled import load_example_texts
from teachers import label_english_news
from understanding.text.normalise import normalise_text

COMMON_NOUN_TYPES = frozenset({"food", "health", "fashion"})
WORK_TITLE_TYPES = frozenset({"book", "video", "game", "music"})
# Model-labelled names and sentence templates, by language and entity type.
EXAMPLES = load_toml("entity_examples.toml")
# The types whose names are also matched in real Chinese text.
LEXICON_TYPES = frozenset(entity_type for entity_type, section in EXAMPLES["zh"].items() if section.get("match"))

# For each data set, the labels that map to each entity type. Spans with other labels are not entities.
LABELS_BY_TYPE = {
    "cluener": {
        "person": "name",
        "organization": "company government organization",
        "place": "address",
        "attraction": "scene",
        "game": "game",
        "video": "movie",
        "book": "book",
    },
    "peoples_daily_ner": {"person": "PER", "organization": "ORG", "place": "LOC"},
    "msra_ner": {"person": "PER", "organization": "ORG", "place": "LOC"},
    "youku_ner": {"person": "PER", "video": "TELEVISION", UNKNOWN_TYPE: "MISC"},
    "ecommerce_ner": {"organization": "HPPX", UNKNOWN_TYPE: "HCCX XH MISC"},
    "multiconer2_en": {
        "person": "OtherPER Artist Politician Athlete Scientist Cleric SportsManager",
        "organization": "ORG SportsGRP MusicalGRP PublicCorp PrivateCorp CarManufacturer AerospaceManufacturer",
        "place": "HumanSettlement OtherLOC Station Facility",
        "video": "VisualWork",
        "book": "WrittenWork",
        "music": "MusicalWork",
        "food": "Food Drink",
        "fashion": "Clothing",
        "health": "Disease Medication/Vaccine MedicalProcedure Symptom",
        "product": "Software",
        UNKNOWN_TYPE: "Vehicle ArtWork OtherPROD",
    },
    "crossner": {
        "person": "person musicalartist writer politician scientist researcher",
        "organization": "organisation band politicalparty university",
        "place": "location country",
        "book": "book poem magazine academicjournal",
        "music": "album song",
        UNKNOWN_TYPE: "misc",
    },
    "teacher": {"person": "PER", "organization": "ORG", "place": "LOC", UNKNOWN_TYPE: "TITLE"},
}
# Headline classes in which LEXICON_TYPES are frequent.
ENTITY_RICH_CLASSES = {"news_car", "news_military", "car", "food", "regimen", "fashion", "military"}
NAMED_TYPES = frozenset({"person", "organization", "place", "attraction", "product"}) | WORK_TITLE_TYPES
# By THUOCL domain, the last characters that show that a term names a dish or a disease.
TERM_SUFFIXES = {"food": "肉汤面饭饼糕鱼鸡鸭虾蟹粥瓜豆茶酒饺粉卷酥羹丸菇笋椒", "medical": "病炎症癌瘤疹"}
GENERIC_TERMS = {"疾病", "发病", "生病", "看病", "治病", "病症", "毛病", "患病", "烧饭", "米粉", "白面", "肌肉", "表面"}
MAX_TERM_WORD_COUNT = 5
MAX_ADDRESS_LENGTH = 3
"""A longer CLUENER address usually holds several place names."""
PARAGRAPH_SEPARATORS = {"cluener": "。", "msra_ner": "。", "multiconer2_en": ". ", "english news": ". "}
"""The data sets whose sentences are joined into paragraphs."""
LOWERCASE_RATE = 0.1
VALIDATION_SENTENCE_COUNT = 100
"""Of each data set."""


def strip_title_marks(text: str, span: Span) -> Span:
    """Return `span` without the enclosing 《》, which CLUENER includes inconsistently."""
    start = span.start + 1 if text[span.start] == "《" else span.start
    end = span.end - 1 if text[span.end - 1] == "》" else span.end
    return span._replace(start=start, end=end) if start < end else span


def convert_rows(dataset: str, rows: list[Row], unlabelled_types: frozenset[str]) -> Iterator[AnnotatedSentence]:
    """Yield each row as a normalised sentence, with the labels of `dataset` mapped by LABELS_BY_TYPE."""
    type_by_label = {
        label: entity_type for entity_type, labels in LABELS_BY_TYPE[dataset].items() for label in labels.split()
    }
    for row in rows:
        normalised = normalise_text(row["text"])
        spans = [
            Span(*normalised.to_normalised_span(entity["start"], entity["end"]), type_by_label[entity["type"]])
            for entity in row["entities"]
            if entity["type"] in type_by_label
        ]
        if normalised.text:
            spans = [strip_title_marks(normalised.text, span) for span in spans if span.end > span.start]
            yield AnnotatedSentence(normalised.text, spans, unlabelled_types)


def load_cluener(data_directory: Path) -> Iterator[AnnotatedSentence]:
    """Yield CLUENER's sentences. It labels a whole address as one span, so a long place becomes a loose span."""
    for sentence in convert_rows("cluener", load_rows(data_directory, "cluener"), frozenset()):
        addresses = [
            span for span in sentence.spans if span.type == "place" and span.end - span.start > MAX_ADDRESS_LENGTH
        ]
        yield replace(sentence, spans=[span for span in sentence.spans if span not in addresses], loose_spans=addresses)


def load_dataset(data_directory: Path, dataset: str, unlabelled_types: frozenset[str]) -> list[AnnotatedSentence]:
    """Return the sentences of `dataset`, in which entities of `unlabelled_types` may stand with no label."""
    return list(convert_rows(dataset, load_rows(data_directory, dataset), unlabelled_types))


def load_model_labelled_sentences() -> Iterator[AnnotatedSentence]:
    """Yield the model-labelled headlines, captions and posts, in which every type is labelled."""
    for example in load_example_texts() + load_example_texts("posts.txt"):
        normalised = normalise_text(example.text)
        spans = [Span(*normalised.to_normalised_span(span.start, span.end), span.type) for span in example.spans]
        yield AnnotatedSentence(normalised.text, [span for span in spans if span.end > span.start])


def build_lexicon(data_directory: Path) -> dict[str, str]:
    """Return the entity type of THUOCL's dishes and diseases, and of the model-labelled names of LEXICON_TYPES."""
    lexicon = {}
    for row in load_rows(data_directory, "thuocl", "lexicon"):
        term = row["term"]
        if term[-1] in TERM_SUFFIXES.get(row["domain"], "") and len(term) > 1 and term not in GENERIC_TERMS:
            lexicon[term] = "food" if row["domain"] == "food" else "health"
    for entity_type in sorted(LEXICON_TYPES):
        lexicon |= dict.fromkeys(EXAMPLES["zh"][entity_type]["names"].split(), entity_type)
    return lexicon


def add_lexicon_matches(sentence: AnnotatedSentence, lexicon: dict[str, str]) -> AnnotatedSentence:
    """Add the longest `lexicon` matches that start and end on word boundaries and overlap no other span."""
    words = split_words(sentence.text)
    spans = list(sentence.spans)
    for word_index, first_word in enumerate(words):
        for last_word in reversed(words[word_index : word_index + MAX_TERM_WORD_COUNT]):
            start = first_word.start
            end = last_word.end
            entity_type = lexicon.get(sentence.text[start:end])
            if entity_type and not any(
                span.start < end and start < span.end for span in [*spans, *sentence.loose_spans]
            ):
                spans.append(Span(start, end, entity_type))
    return replace(sentence, spans=spans, unlabelled_types=sentence.unlabelled_types - LEXICON_TYPES)


def label_headlines(data_directory: Path, lexicon: dict[str, str]) -> Iterator[AnnotatedSentence]:
    """Yield the headlines of ENTITY_RICH_CLASSES that have a match of `lexicon`. Their other names are unlabelled."""
    for dataset in ("toutiao", "nlpcc2017_headlines"):
        for row in load_rows(data_directory, dataset):
            if row["label"] not in ENTITY_RICH_CLASSES:
                continue
            sentence = AnnotatedSentence(normalise_text(row["title"]).text, [], NAMED_TYPES)
            sentence = add_lexicon_matches(sentence, lexicon)
            if sentence.spans:
                # The lexicon is incomplete, so the types that it matches here may have further names.
                yield replace(sentence, unlabelled_types=NAMED_TYPES | {span.type for span in sentence.spans})


def generate_template_sentences() -> Iterator[AnnotatedSentence]:
    """Yield each model-labelled name in four random templates of its type, or in one if real text has matches too."""
    for language, sections in EXAMPLES.items():
        for entity_type, section in sections.items():
            if language == "en":
                names = split_examples(section["names"])
            else:
                names = re.findall(r"《.+?》|\S+", section["names"])
            templates = split_examples(section["templates"])
            for name in names:
                for template in rng.sample(templates, 1 if section.get("match") else 4):
                    text = template.format(name)
                    start = template.index("{}")
                    span = Span(start, start + len(name), entity_type)
                    yield AnnotatedSentence(text, [strip_title_marks(text, span)])


def restore_capitals(sentence: AnnotatedSentence) -> AnnotatedSentence:
    """Capitalise the start and the proper names of a lower-case MultiCoNER sentence, except at LOWERCASE_RATE."""
    if rng.random() < LOWERCASE_RATE:
        return sentence
    text = sentence.text[0].upper() + sentence.text[1:]
    for span in sentence.spans:
        if span.type not in COMMON_NOUN_TYPES:
            name = re.sub(r"\b(?!(?:of|and|in|de)\b)[a-z]", lambda match: match[0].upper(), text[span.start : span.end])
            text = text[: span.start] + name + text[span.end :]
    return replace(sentence, text=text) if len(text) == len(sentence.text) else sentence


def load_datasets(data_directory: Path, work_directory: Path) -> dict[str, list[AnnotatedSentence]]:
    """Return the sentences of each source, with the labels mapped to the product's types."""
    lexicon = build_lexicon(data_directory)
    chinese_sentences = {
        "cluener": list(load_cluener(data_directory)),
        "peoples_daily_ner": load_dataset(data_directory, "peoples_daily_ner", WORK_TITLE_TYPES),
        "msra_ner": load_dataset(data_directory, "msra_ner", WORK_TITLE_TYPES),
        "youku_ner": load_dataset(data_directory, "youku_ner", NAMED_TYPES - {"person", "video"}),
        "ecommerce_ner": load_dataset(data_directory, "ecommerce_ner", NAMED_TYPES - {"organization"}),
    }
    datasets = {
        dataset: [add_lexicon_matches(sentence, lexicon) for sentence in sentences]
        for dataset, sentences in chinese_sentences.items()
    }
    english_news_types = COMMON_NOUN_TYPES | {"product"}
    datasets |= {
        "multiconer2_en": list(map(restore_capitals, load_dataset(data_directory, "multiconer2_en", frozenset()))),
        "crossner": load_dataset(data_directory, "crossner", COMMON_NOUN_TYPES),
        "english news": list(convert_rows("teacher", label_english_news(data_directory), english_news_types)),
        "headlines": list(label_headlines(data_directory, lexicon)),
        "templates": list(generate_template_sentences()),
        "model-labelled": list(load_model_labelled_sentences()),
    }
    return datasets | {"informal": label_informal_texts(data_directory, datasets, work_directory)}


def sample_sentences(
    datasets: dict[str, list[AnnotatedSentence]], pass_counts: dict[str, float]
) -> tuple[list[AnnotatedSentence], list[AnnotatedSentence]]:
    """Return the training sentences and the validation sentences.

    `pass_counts` says how many times each of `datasets` is read. After the first pass, names are replaced by others,
    and some punctuation is removed, as it is in posts.
    """
    train_sentences: list[AnnotatedSentence] = []
    validation_sentences = []
    name_sources = [sentence for name in ("cluener", "msra_ner", "model-labelled") for sentence in datasets[name]]
    for name, pass_count in pass_counts.items():
        sentences = random.Random(0).sample(datasets[name], len(datasets[name]))
        validation_sentences += sentences[:VALIDATION_SENTENCE_COUNT]
        sentences = sentences[VALIDATION_SENTENCE_COUNT:]
        sample = rng.sample(sentences, int(min(pass_count, 1) * len(sentences)))
        repeats = rng.choices(sentences, k=int(max(pass_count - 1, 0) * len(sentences)))
        sample += map(remove_punctuation, replace_names(repeats, name_sources))
        if name in PARAGRAPH_SEPARATORS:
            sample = list(join_into_paragraphs(sample, PARAGRAPH_SEPARATORS[name]))
        train_sentences += sample
    return train_sentences, validation_sentences
