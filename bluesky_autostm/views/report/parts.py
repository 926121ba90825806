"""What a report is made of. A section holds these, and `page.html` lays out any section."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fact:
    """A figure for the first screen, with lines that explain it."""

    name: str
    value: str
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Picture:
    """A plot, whose title and note are set as text."""

    title: str
    note: str = ""
    uri: str = field(default="", repr=False)  # empty if it could not be drawn, and then `note` says why
    width_px: int = 0
    height_px: int = 0
    labels: str = ""  # of its axes and legend, for those who cannot see it


@dataclass(frozen=True, kw_only=True)
class Thumbnail:
    """An image whose axes and scales the browser draws, so that many cost little."""

    uri: str = field(repr=False)
    aspect: float
    bar_nm: float
    bar_share: float  # of the width
    x_ticks: Mapping[str, float]  # each label's share of the way along
    y_ticks: Mapping[str, float]
    axes: str  # what the ticks measure
    span: str  # of the color scale, with its unit
    colors: Sequence[str]  # of the color scale


@dataclass(frozen=True, kw_only=True)
class Card:
    """A small image with a few lines under it."""

    title: str
    value: str = ""
    lines: Sequence[str] = ()
    tags: Sequence[str] = ()
    alarm: str = ""  # a tag in red
    note: str = ""
    image: Thumbnail | None = None
    color: str = ""  # of its border
    plot: Picture | None = None  # under it all, which makes the card as wide as a plot


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]  # the last may hold prose
    rows: Sequence[Sequence[str]]
    title: str = ""


@dataclass(frozen=True, kw_only=True)
class Section:
    """One topic. Its `cautions` and `facts` go to the top of the page, and the rest under its title."""

    name: str = ""  # its anchor in the page
    title: str = ""
    cautions: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    text: str = ""
    panels: Sequence[Picture | Card] = ()
    tables: Sequence[Table] = ()
    lists: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)  # names and values, by title

    @property
    def has_body(self) -> bool:
        return any((self.text, self.panels, self.tables, self.lists))
