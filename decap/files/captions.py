"""Where a caption starts and ends: among the markers around it, and among the lines of a sidecar."""

import re

Span = tuple[int, int]

# LLaVA's and LlamaFactory's <image>, Data-Juicer's <__dj__image> and <|__dj__eoc|>, Qwen's <|vision_start|>
_MARKER = re.compile(r"<\|?(?:__dj__)?(?:image|vision|eoc)(?:_\w{1,12})?\|?>")
_JSON = re.compile(r'\{\s*"|\[\s*[{"]')
_MARKDOWN = re.compile(r"#{1,6} |[-*+•>] |\*\*")


def split_markers(text: str) -> tuple[str, str, str]:
    """The markers before a caption, the caption, and the markers after it."""
    if "<" not in text or not _MARKER.search(text):
        return "", text, ""
    blanked = _MARKER.sub(lambda marker: " " * len(marker[0]), text)
    start, end = _stripped(blanked)
    if start == end:  # a new caption would go before the marker that ends a chunk
        start = end = len(text.partition("<|__dj__eoc|>")[0])
    return text[:start], text[start:end], text[end:]


def _stripped(text: str) -> Span:
    end = len(text.rstrip())
    return end - len(text.strip()), end


def line_spans(text: str) -> list[Span]:
    """Where each line that isn't blank lies, without the spaces around it."""
    spans = []
    at = 0
    for line in text.splitlines(keepends=True):
        start, end = _stripped(line)
        if start < end:
            spans.append((at + start, at + end))
        at += len(line)
    return spans


def sidecar_spans(text: str) -> list[Span]:
    """Plain lines are a caption each. Text with a layout (paragraphs, Markdown, JSON) is one, and so is no text."""
    body = text.strip()
    if body and not _JSON.match(body) and all(map(_is_plain, body.splitlines())):
        return line_spans(text)
    return [_stripped(text)]


def _is_plain(line: str) -> bool:
    caption = split_markers(line.strip())[1]
    return any(map(str.isalnum, caption)) and not _MARKDOWN.match(caption)


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
