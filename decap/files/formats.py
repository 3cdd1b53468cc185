"""The formats that are not read, each with its name and what to do instead."""

import re
from pathlib import PurePath

from decap.files.photo_ids import is_photo_name

_CONVERT = "Convert it to CSV or JSON lines, with the columns image and caption"
_SHARDS = "Give it to sample.py as --input, with --output-dir. To train or score, convert it to CSV or JSON lines"
_FORMATS = {
    ".xlsx .xlsm .xlsb .xls": ("an Excel workbook", "Save the sheet as CSV"),
    ".ods .numbers": ("a spreadsheet's workbook", "Save the sheet as CSV"),
    ".parquet": ("a Parquet shard", _SHARDS),
    ".tar": ("a tar shard", _SHARDS),
    ".zip .7z .rar .gz .tgz .bz2 .xz .zst": ("a compressed file", "Unpack it first"),
    ".xml": ("XML, such as CVAT and Pascal VOC export", _CONVERT),
    ".html .htm": ("a web page", _CONVERT),
    ".yaml .yml": ("YAML", _CONVERT),
    ".toml": ("TOML", _CONVERT),
    ".arrow .feather": ("an Arrow table", _CONVERT),
    ".h5 .hdf5": ("HDF5", _CONVERT),
    ".tfrecord .tfrecords": ("TFRecord", _CONVERT),
    ".db .sqlite .sqlite3 .mdb": ("a database", _CONVERT),
    ".pkl .pickle .pt .npy .npz": ("saved Python objects", _CONVERT),
    ".doc .docx .odt .rtf .pdf": ("a text document", _CONVERT),
}
_BY_SUFFIX = {suffix: known for suffixes, known in _FORMATS.items() for suffix in suffixes.split()}

# How a file starts: its suffix, for when it has been given another.
_STARTS = {rb"PAR1": ".parquet", rb"(?s).{257}ustar": ".tar", rb"PK\x03\x04|\x1f\x8b": ".zip", rb"\xd0\xcf\x11": ".xls"}
_STARTS[rb"(?:\xef\xbb\xbf)?\s*<\?xml"] = ".xml"


def refusal(name: str, start: bytes = b"") -> str:
    """Why a file of this name, or with these first bytes, is not read. Empty for a file that may be."""
    if is_photo_name(name):
        return "is a photo, not a caption file. Give its folder, or give it to sample.py as --image"
    suffixes = [PurePath(name).suffix.lower()]
    suffixes += [suffix for pattern, suffix in _STARTS.items() if re.match(pattern, start)]
    for suffix in suffixes:
        if suffix in _BY_SUFFIX:
            kind, advice = _BY_SUFFIX[suffix]
            return f"is {kind} ({suffix}). {advice}"
    return ""
