"""The file name suffixes of documents, web feeds and media."""

HTML_FORMATS = (".html", ".htm", ".shtml", ".xhtml")
DOCUMENT_FORMATS = (".txt", ".md", ".markdown", *HTML_FORMATS)
SYNDICATION_FORMATS = (".rss", ".atom", ".xml")
VIDEO_FORMATS = tuple(".mp4 .m4v .mov .mkv .webm .avi .flv .ts .mts .m2ts .mpg .mpeg .wmv .3gp .ogv .gif".split())
STILL_IMAGE_FORMATS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".avif", ".heic", ".heif")
PICTURE_FORMATS = (*STILL_IMAGE_FORMATS, ".gif")
"""A GIF is a picture where a row or a document shows it, and otherwise a video."""
SUBTITLE_FORMATS = (".srt", ".vtt", ".ass", ".ssa")
