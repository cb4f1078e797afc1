"""Tell a title that a person wrote into a container from one that a camera, an editor or an encoder left there."""

import re

from understanding.tables.encoding import detect_encoding

MAX_TITLE_LENGTH = 200

_DEFAULT_NAME_WORDS = (
    "untitled|unnamed|unknown|default|no title|title|my|new|final|copy|edit|draft|test|output|export(?:ed)?|main|great|"
    "movie|film|video|clip|project|sequence|timeline|comp|composition|track|stream|session|screen|recording|capture|"
    "vid|img|mov|mvi|dsc|dji|gopr|pxl|vts|dvd|wechat|whatsapp|at|am|pm|hd|"
    "未命名|无标题|我的|新建?|影片|视频|项目|工程|序列|合成|时间线|草稿|副本|导出|成片|最终版?|屏幕录制|录屏|微信|作品|[年月日]"
)
_TOOL_NAMES = (
    "lav[fc]|ffmpeg|x26[45]|handbrake|mkvmerge|gpac|xcoder|capcut|inshot|kinemaster|vivavideo|filmora|wondershare|"
    "clipchamp|bandicam|camtasia|movavi|format ?factory|剪映|快影|必剪|爱剪辑|格式工厂|ev录屏"
)
_JUNK_EXPRESSIONS = (
    # Nothing but default words, numbers and punctuation.
    rf"(?:{_DEFAULT_NAME_WORDS}|[\W\d_])*",
    # A tool's name, with at most a version or a word such as "export". A longer title is about the tool.
    rf"\W*(?:{_TOOL_NAMES})[\W\d_]*(?:v\d[\w.-]*|[a-z]+|导出|专业版|制作)?[\W\d_]*",
    # A credit.
    r"(?:(?:this )?video (?:is |was )?)?(?:encoded|packed|converted|ripped|created|produced|recorded) (?:by|with) .*",
    rf"(?:made|edited) (?:with|by|in) (?:{_TOOL_NAMES}).*",
    rf"(?:本视频)?(?:由.*|使用(?:{_TOOL_NAMES}))(?:制作|生成|压制|录制|导出)",
    r".*(?:video|media) ?handler.*",
    # One ASCII word with a digit, an underscore or a dot: an id, a release name or a host.
    r"(?=.*[\d_.])[!-~]+",
    # A file name, an address, a path or JSON.
    r".*\.(?:mp4|m4v|mov|mkv|avi|flv|wmv|webm|ts|mpg)|.*(?:https?://|www\.).*|[a-z]:\\.*|/.*|\{.*\}",
)
_JUNK_PATTERN = re.compile("|".join(_JUNK_EXPRESSIONS), re.IGNORECASE)


def parse_embedded_title(raw_title: bytes) -> str | None:
    """Return `raw_title` as text, or None if it is a default name, a tool's credit, a file name or an id."""
    try:
        text = raw_title.decode()
    except UnicodeDecodeError:
        text = raw_title.decode(detect_encoding([raw_title]), errors="replace")
    title = " ".join(text.split())
    is_junk = len(title) > MAX_TITLE_LENGTH or "\ufffd" in title or _JUNK_PATTERN.fullmatch(title)
    return None if is_junk else title
