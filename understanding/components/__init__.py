"""The built-in components, one package each.

A package's `__init__.py` holds its declaration, which `show` imports and which must therefore import nothing heavy.
Beside it are its `stage.py` and, where it has them, its `correction.py` and its `panel.html` for the item page.

The stages and their output classes are public under this package: `from understanding.components import Tags`. A name
is imported on first use, and a stage's name loads only that stage and those that it reads.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from understanding.components.category.stage import Categorise as Categorise
    from understanding.components.category.stage import CategoryOutput as CategoryOutput
    from understanding.components.covers.stage import Covers as Covers
    from understanding.components.covers.stage import CoversOutput as CoversOutput
    from understanding.components.duplicates.comparison import DuplicateSignature as DuplicateSignature
    from understanding.components.duplicates.picture_signature import PictureSignatures as PictureSignatures
    from understanding.components.duplicates.picture_signature import PictureSignaturesOutput as PictureSignaturesOutput
    from understanding.components.duplicates.stage import Duplicates as Duplicates
    from understanding.components.duplicates.video_signature import Film as Film
    from understanding.components.duplicates.video_signature import VideoSignature as VideoSignature
    from understanding.components.embedding.stage import Embedding as Embedding
    from understanding.components.embedding.stage import EmbeddingOutput as EmbeddingOutput
    from understanding.components.entities.stage import Entities as Entities
    from understanding.components.entities.stage import EntitiesOutput as EntitiesOutput
    from understanding.components.faces.stage import Faces as Faces
    from understanding.components.faces.stage import FacesOutput as FacesOutput
    from understanding.components.frames.stage import Frames as Frames
    from understanding.components.frames.stage import FramesOutput as FramesOutput
    from understanding.components.images.output import ImagesOutput as ImagesOutput
    from understanding.components.images.stage import Images as Images
    from understanding.components.interest_tags.stage import InterestTags as InterestTags
    from understanding.components.language.stage import Language as Language
    from understanding.components.language.stage import LanguageOutput as LanguageOutput
    from understanding.components.mapped_tags.stage import MappedTags as MappedTags
    from understanding.components.mapped_tags.stage import MappedTagsOutput as MappedTagsOutput
    from understanding.components.moderation.stage import Moderate as Moderate
    from understanding.components.moderation.stage import ModerationOutput as ModerationOutput
    from understanding.components.ocr.stage import OcrOutput as OcrOutput
    from understanding.components.ocr.stage import RawOcr as RawOcr
    from understanding.components.picture_embedding.stage import PictureEmbedding as PictureEmbedding
    from understanding.components.picture_embedding.stage import PictureEmbeddingOutput as PictureEmbeddingOutput
    from understanding.components.quality.stage import Quality as Quality
    from understanding.components.quality.stage import QualityOutput as QualityOutput
    from understanding.components.quality.video_stage import VideoDefects as VideoDefects
    from understanding.components.quality.video_stage import VideoDefectsOutput as VideoDefectsOutput
    from understanding.components.ranked_tags.stage import RankedTags as RankedTags
    from understanding.components.regions.stage import Regions as Regions
    from understanding.components.regions.stage import RegionsOutput as RegionsOutput
    from understanding.components.screen_text.stage import ScreenText as ScreenText
    from understanding.components.screen_text.stage import ScreenTextOutput as ScreenTextOutput
    from understanding.components.sentiment.stage import CommentSentiment as CommentSentiment
    from understanding.components.sentiment.stage import SentimentOutput as SentimentOutput
    from understanding.components.shots.stage import Shots as Shots
    from understanding.components.sound.stage import SoundCategory as SoundCategory
    from understanding.components.sound.stage import SoundOutput as SoundOutput
    from understanding.components.speech.stage import Speech as Speech
    from understanding.components.speech.stage import SpeechOutput as SpeechOutput
    from understanding.components.subtitles.stage import Subtitles as Subtitles
    from understanding.components.subtitles.stage import SubtitlesOutput as SubtitlesOutput
    from understanding.components.tags.stage import Tags as Tags
    from understanding.components.tags.stage import TagsOutput as TagsOutput
    from understanding.components.timeliness.stage import TimelinessOutput as TimelinessOutput
    from understanding.components.timeliness.stage import TimelinessStage as TimelinessStage
    from understanding.components.title.stage import Title as Title
    from understanding.components.title.stage import TitleOutput as TitleOutput
    from understanding.components.video_embedding.stage import VideoEmbedding as VideoEmbedding
    from understanding.components.video_embedding.stage import VideoEmbeddingOutput as VideoEmbeddingOutput
    from understanding.components.video_labels.stage import VideoCategory as VideoCategory
    from understanding.components.video_labels.stage import VideoCategoryOutput as VideoCategoryOutput
    from understanding.components.video_labels.stage import VideoTags as VideoTags
    from understanding.components.video_labels.stage import VideoTagsOutput as VideoTagsOutput
else:
    # Hidden from type checkers, so that they report a misspelt name.
    def __getattr__(name: str) -> type:
        """Import the stage or the output class called `name`, which is found through the registry."""
        # `from understanding.components import tags` also asks here first, and then imports the submodule.
        if name[0].isupper():
            from understanding.pipeline.registry import load_built_in_components

            references = [component.stage for component in load_built_in_components() if component.stage]
            for reference in references:
                if reference.endswith(f":{name}"):
                    return pkgutil.resolve_name(reference)
            for stage_type in map(pkgutil.resolve_name, references):
                if stage_type.output.__name__ == name:
                    return stage_type.output
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
