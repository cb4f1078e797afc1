"""The result of extracting a page."""

from collections.abc import Sequence
from dataclasses import dataclass

from understanding.feed.image_addresses import list_html_images
from understanding.feed.pages.blocks import Block


@dataclass
class Article:
    """A page's article, as the cells of a feed row. The title and the body are plain text."""

    title: str = ""
    body: str = ""
    body_images: Sequence[str] = ()
    images: Sequence[str] = ()
    cover: str | None = None
    author: str | None = None
    published_at: str | None = None

    def set_body(self, blocks: Sequence[Block], base_url: str = "") -> None:
        """Use the text and the pictures of `blocks` as the body. `base_url` is the page's own address."""
        self.body = "\n".join(block.text for block in blocks if block.text)
        self.body_images = list_html_images((image for block in blocks for image in block.images), base_url)
