"""The bits of HTML in the viewer's panel."""

from html import escape

from recon.export.pictures import RAMP, ColorScale
from recon.training.keys import FACINGS

ACCENT = (184, 60, 104)
SILENCE_SECONDS = 30


def paragraph(*lines: str, heading: str = "") -> str:
    """Of plain text."""
    shown = [f"<b>{_text(heading)}</b>"] * bool(heading) + [_text(line) for line in lines if line]
    return _block("<br>".join(shown)) if shown else ""


def if_left_standing() -> str:
    """A line that the browser shows by itself unless it is replaced in time, as a killed process cannot."""
    line = paragraph(f"No news for over {SILENCE_SECONDS} s. recon is busy, or has stopped.")
    return (
        "<style>@keyframes unsaid { from { visibility: hidden; height: 0 } }</style>"
        f'<div style="animation: unsaid {SILENCE_SECONDS}s step-end">{line}</div>'
    )


def page_title(title: str) -> str:
    """viser has no call for the tab's title, but an image that cannot load runs its handler."""
    return f'<img hidden src="data:," alt="{_text(title)}" onerror="document.title = this.alt">'


def legend(scale: ColorScale, caption: str) -> str:
    stops = ", ".join(f"rgb({red} {green} {blue})" for red, green, blue in RAMP)
    labels = "".join(
        f"<span>{label}</span>" for label in (f"{scale.dark:.3g}", caption, f"{scale.bright:.3g}")
    )
    return _block(
        f'<div style="height: 0.9em; background: linear-gradient(to right, {stops})"></div>'
        f'<div style="display: flex; justify-content: space-between">{labels}</div>'
    )


def normals_legend() -> str:
    swatches = "".join(
        f'<span style="flex: 1; text-align: center; border-top: 0.9em solid rgb{color}">{name}</span>'
        for name, color in FACINGS.items()
    )
    return _block(f'The surface faces<div style="display: flex">{swatches}</div>')


def encodable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode("utf-8", "replace").decode()


def _text(text: str) -> str:
    return escape(encodable(text))


def _block(markup: str) -> str:
    return f'<div style="padding: 0 0.75em 0.6em; font-size: 0.85em; overflow-wrap: anywhere">{markup}</div>'
