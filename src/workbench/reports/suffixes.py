"""The format that a file's suffix names, so that no file is written under a misleading name."""

from __future__ import annotations

from pathlib import Path

from workbench.core.errors import UsageError

_SUFFIXES = {
    "json": (".json", ".txt"),
    "otlp": (".json", ".jsonl", ".ndjson", ".txt"),
    "markdown": (".md", ".markdown", ".txt"),
    "html": (".html", ".htm"),
}
_NAMES = {"json": "JSON", "otlp": "OTLP's JSON", "markdown": "Markdown", "html": "HTML"}
_OTHERS = (
    ".csv .tsv .xml .xhtml .yaml .yml .toml .ini .pdf .rtf .rst .tex .doc .docx .odt .xls .xlsx "
    ".ods .ppt .pptx .png .jpg .jpeg .gif .webp .svg .zip .gz .bz2 .xz .zst .tar .tgz .7z .db "
    ".sqlite .parquet .pb .pickle .pkl .har .ipynb .py .js"
)
_KNOWN = {*_OTHERS.split(), *(suffix for own in _SUFFIXES.values() for suffix in own)}


def format_named_by(path: Path) -> str | None:
    suffix = path.suffix.lower()
    return next((name for name in ("markdown", "html") if suffix in _SUFFIXES[name][:2]), None)


def require_suffix(path: Path, format: str, advice: str = "") -> None:
    """A suffix that names no format, as in `run.trace`, suits any."""
    if (suffix := path.suffix.lower()) in _KNOWN and suffix not in _SUFFIXES[format]:
        advice = advice or f"End its name in {_SUFFIXES[format][0]}."
        raise UsageError(
            f"{path.name} would hold {_NAMES[format]}, and {suffix} names another format. {advice}"
        )
