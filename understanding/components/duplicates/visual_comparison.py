"""Decide whether two videos, or the pictures of two posts, are duplicates."""

from collections.abc import Sequence

import numpy as np

from understanding.components.duplicates.article_text import encode_alphanumerics, extract_numbers, has_same_numbers
from understanding.components.duplicates.picture_signature import PictureSignature
from understanding.components.duplicates.video_signature import MAX_SCREEN_TEXT_LENGTH, VideoSignature, VisualSignature

MIN_SCREEN_TEXT_SIMILARITY = 80
"""The partial ratio, from 0 to 100, of the texts of two still images that are duplicates."""
MIN_DOCUMENT_SIMILARITY = 88
"""The same for two documents, which have no other evidence."""
MIN_SCREEN_TEXT_BYTES = 30
"""Screen text with fewer UTF-8 bytes may be a watermark, and does not distinguish two moving videos."""
MIN_SCREEN_TEXT_OVERLAP = 0.5
"""The fraction of the shorter screen text's shingles that two moving duplicates share. It allows for OCR errors."""
SCREEN_TEXT_SHINGLE_BYTES = 4
MIN_UNTRIMMED_LENGTH_RATIO = 0.9
MAX_WATERMARK_BYTES = 12
"""Text in a photo that has no more UTF-8 bytes than this does not distinguish it."""
MIN_SHARE_OF_FEWER_PICTURES = 0.75
MIN_SHARE_OF_MORE_PICTURES = 0.3
MAX_COMPARED_PICTURES = 2
"""A picture is compared with this many of the other post's, by count of shared keys."""


def _has_different_screen_text(first: VideoSignature, second: VideoSignature) -> bool:
    """Return whether each video has text of its own, so that their common footage is only a template."""
    is_truncated = max(len(first.words), len(second.words)) == MAX_SCREEN_TEXT_LENGTH
    shorter_length, longer_length = sorted([first.thumbnails.shape[1], second.thumbnails.shape[1]])
    if is_truncated and shorter_length < MIN_UNTRIMMED_LENGTH_RATIO * longer_length:
        return False  # The texts may be from different parts of one video.
    first_text = encode_alphanumerics(first.words.lower())
    second_text = encode_alphanumerics(second.words.lower())
    shorter_text, longer_text = sorted([first_text, second_text], key=len)
    if len(shorter_text) < MIN_SCREEN_TEXT_BYTES:
        return False
    starts = range(len(shorter_text) - SCREEN_TEXT_SHINGLE_BYTES + 1)
    shared_count = sum(shorter_text[start : start + SCREEN_TEXT_SHINGLE_BYTES] in longer_text for start in starts)
    return shared_count < MIN_SCREEN_TEXT_OVERLAP * len(starts)


def _has_similar_words(first: VisualSignature, second: VisualSignature, min_similarity: float) -> bool:
    from rapidfuzz import fuzz

    return fuzz.partial_ratio(first.words, second.words) >= min_similarity


def is_same_video(first: VideoSignature, second: VideoSignature) -> bool:
    """Return whether two videos have the same footage, and their screen texts do not show different content."""
    from content_models.vision.signature_comparison import compare_signatures

    if len(first.pictures) == 0 or len(second.pictures) == 0:
        return False
    match = compare_signatures(first.thumbnails, second.thumbnails)
    if match is None:
        return False
    if match.is_still and first.words and second.words:
        return _has_similar_words(first, second, MIN_SCREEN_TEXT_SIMILARITY)
    # Mirrored text is misread.
    return match.is_mirrored or not _has_different_screen_text(first, second)


def _is_same_picture(first: PictureSignature, second: PictureSignature) -> bool:
    from content_models.vision.signature_comparison import compare_signatures

    if first.is_document or second.is_document:
        has_both_texts = first.is_document and second.is_document
        is_similar = has_both_texts and _has_similar_words(first, second, MIN_DOCUMENT_SIMILARITY)
        return is_similar and has_same_numbers(extract_numbers(first.words), extract_numbers(second.words))
    has_both_texts = min(len(encode_alphanumerics(picture.words)) for picture in (first, second)) > MAX_WATERMARK_BYTES
    if has_both_texts and not _has_similar_words(first, second, MIN_SCREEN_TEXT_SIMILARITY):
        return False
    return compare_signatures(first.thumbnails, second.thumbnails) is not None


class PictureSet:
    """The pictures of one post, with their hash keys."""

    def __init__(self, pictures: Sequence[PictureSignature]) -> None:
        self.pictures = pictures
        self._key_sets = [set(picture.compute_keys()) for picture in pictures]

    def count_shared_pictures(self, other: PictureSet) -> int:
        """Return the number of pictures that both posts have. One picture in two sizes counts once."""
        matched_indices = set()
        for picture, keys in zip(self.pictures, self._key_sets, strict=True):
            shared_counts = np.array([len(keys & other_keys) for other_keys in other._key_sets])
            for index in np.argsort(-shared_counts, kind="stable")[:MAX_COMPARED_PICTURES]:
                if shared_counts[index] and _is_same_picture(picture, other.pictures[index]):
                    matched_indices.add(index)
                    break
        return len(matched_indices)

    def is_mostly_shared(self, other: PictureSet, shared_count: int) -> bool:
        """Return whether `shared_count` pictures are so many that one post may be a repost of the other."""
        smaller_count, larger_count = sorted([len(self.pictures), len(other.pictures)])
        min_count = max(MIN_SHARE_OF_FEWER_PICTURES * smaller_count, MIN_SHARE_OF_MORE_PICTURES * larger_count)
        return shared_count >= min_count
