"""Where a caption starts and ends: among the markers around it, and among the lines of a sidecar."""

import re

Span = tuple[int, int]

# LLaVA's and LlamaFactory's <image>, Data-Juicer's <__dj__image> and <|__dj__eoc|>, Qwen's <|vision_start|>
_MARKER = re.compile(r"<\|?(?:__dj__)?(?:image|vision|eoc)(?:_\w{1,12})?\|?>")
_JSON = re.compile(r'\{\s*"|\[\s*[{"]')
_MARKDOWN = re.compile(r"#{1,6} |[-*+•>] |\*\*")
_FINISHED = re.compile(r"[.!?。！？…][\"'”’)\]]{0,3}$")
_INNER_STOP = re.compile(r"[a-z][.!?] [A-Z]")
_FULL_LINE = 60  # characters. Text is seldom wrapped at fewer, and most captions of one line are shorter
_OPENERS = set("a an the this there some two three four several many".split())  # a caption's usual first words
_LINKS = set(  # no caption starts with one of these in lower case, and hardly any ends with one
    """and or but of with without to from at by for in into on onto under near behind beside between against as than
    that which who whose while is are was were has have its his her their""".split()
)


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
    """Plain lines are a caption each, unless one goes on from another.

    Text with a layout (paragraphs, Markdown, JSON) is one caption, and so is no text.
    """
    body = text.strip()
    if body and not _JSON.match(body) and all(map(_is_plain, body.splitlines())):
        return _unwrapped(text, line_spans(text))
    return [_stripped(text)]


def _unwrapped(text: str, spans: list[Span]) -> list[Span]:
    lines = [text[start:end] for start, end in spans]
    reaches_a_stop = [bool(_FINISHED.search(line)) for line in lines]  # by itself, or through lines that go on
    for at in reversed(range(len(lines) - 1)):
        reaches_a_stop[at] |= reaches_a_stop[at + 1] and _goes_on(lines[at], lines[at + 1], False, True)

    captions = [spans[0]]
    first = 0  # the line on which the last caption began
    for at in range(1, len(lines)):
        if _goes_on(lines[at - 1], lines[at], lines[first][0].isupper(), reaches_a_stop[at]):
            captions[-1] = captions[-1][0], spans[at][1]
        else:
            first = at
            captions.append(spans[at])
    return captions


def _goes_on(before: str, line: str, began_with_capital: bool, reaches_a_stop: bool) -> bool:
    """Whether `line` is more of a caption that was wrapped by hand. A missing full stop alone doesn't say so."""
    head, tail = line.split()[0], before.split()[-1]
    is_opener = head.lower() in _OPENERS
    if _FINISHED.search(before) or (is_opener and head[0].isupper()):
        return False
    if tail in _LINKS or tail in ("a", "an", "the") or tail.endswith((",", ";", "-")):
        return True
    if not head[0].islower():  # a name, a number or a quotation. Another caption could start so too
        may_wrap = len(before) >= _FULL_LINE or not head[0].isalpha()
        return bool(_INNER_STOP.search(before)) or (may_wrap and began_with_capital and reaches_a_stop)
    if is_opener:
        return began_with_capital and reaches_a_stop
    return head in _LINKS or began_with_capital or reaches_a_stop


def _is_plain(line: str) -> bool:
    caption = split_markers(line.strip())[1]
    return any(map(str.isalnum, caption)) and not _MARKDOWN.match(caption)


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
