"""The bits of HTML in the viewer's panel."""

from html import escape

from recon.export.pictures import RAMP, ColorScale

ACCENT = (184, 60, 104)


def paragraph(*lines: str, heading: str = "") -> str:
    """Of plain text."""
    shown = [f"<b>{_text(heading)}</b>"] * bool(heading) + [_text(line) for line in lines if line]
    return _block("<br>".join(shown)) if shown else ""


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


def encodable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode("utf-8", "replace").decode()


def _text(text: str) -> str:
    return escape(encodable(text))


def _block(markup: str) -> str:
    return f'<div style="padding: 0 0.75em 0.6em; font-size: 0.85em; overflow-wrap: anywhere">{markup}</div>'
