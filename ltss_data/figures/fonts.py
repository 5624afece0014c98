"""A font for a user's text: matplotlib's own if it has the letters, or else one of the system's."""

from functools import cache, lru_cache
from pathlib import Path

from ltss_data.support.progress import log

_STYLES = ("bold", "italic", "oblique", "light", "thin", "black", "medium", "mono", "serif")


@lru_cache(maxsize=4096)
def lettering(text: str) -> tuple[str, str]:
    """The text with a box for each letter that cannot be drawn, and the file of the font that draws most of it."""
    from matplotlib import get_data_path

    best = f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    if text.isascii() or not (missing := _missing(text, best)):
        return text, best
    for path in _system_fonts():
        if len(lacking := _missing(text, path)) < len(missing):
            best, missing = path, lacking
        if not missing:
            return text, best
    log.warning(
        "Some names have letters that no installed font has, so figures show boxes for them. "
        "Install a font for their script, such as Noto Sans CJK."
    )
    return text.translate(dict.fromkeys(missing, "□")), best


def _missing(text: str, path: str) -> set[int]:
    return set(map(ord, text)) - _letters(path)


@cache
def _letters(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _system_fonts() -> list[str]:
    """Plain styles first. The system is asked, since matplotlib's stored list lacks what was installed after it."""
    from matplotlib.font_manager import findSystemFonts

    names = {path: Path(path).name.lower() for path in findSystemFonts()}
    real = [path for path, name in names.items() if "lastresort" not in name]  # that one has a box for every letter
    return sorted(real, key=lambda path: (sum(style in names[path] for style in _STYLES), path))
