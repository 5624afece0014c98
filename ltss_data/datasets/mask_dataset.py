"""A dataset of masks: a layout, scanned and read through a legend."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ltss_data.datasets.dataset import Dataset, Instances, Split
from ltss_data.datasets.workspace import Workspace
from ltss_data.formats.core.layout import JPEG_EXTENSIONS, SPLITS, Layout, Listing
from ltss_data.labels.class_files import find_class_file, read_class_table
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.blends import MIN_BLENDS, describe_blends
from ltss_data.masks.legend import STRAY, Legend, build_legend, stands_alone
from ltss_data.masks.scan import ByProduct, Scan, scan_masks
from ltss_data.masks.sharing import Sharing
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.progress import log
from ltss_data.support.ragged import offsets_of, row_of_entries

CACHE_VERSION = 2
_FOUND = "found"  # the encoding of masks whose classes are the values found
SNAP_ADVICE = (
    "Export the masks again as PNG without smoothing, or pass --snap with --classes to take the nearest class."
)


class MaskDataset(Dataset):
    def __init__(
        self, path: Path, options: ReadOptions, layout: Layout, workspace: Workspace, workers: int | None
    ) -> None:
        super().__init__(path, options, layout.format, [split for split in SPLITS if split in layout.splits])
        self.layout, self.workspace, self.workers = layout, workspace, workers
        self._listings: dict[str, Listing] = {}
        self._scans: dict[str, Scan] = {}

    def listing(self, split: str) -> Listing:
        if split not in self._listings:
            self._listings[split] = self.layout.splits[split]()
        return self._listings[split]

    def scan(self, split: str, by_product: ByProduct | None = None) -> Scan:
        if split not in self._scans:
            masks = self.listing(split).masks
            reader = type(next(iter(masks.values()), None)).__name__
            cache = self.workspace.file_for("cache", self.path, f"{split}-{reader}-{CACHE_VERSION}", ".scan")
            self._scans[split] = scan_masks(masks, cache, self.workers, by_product)
        return self._scans[split]

    @cached_property
    def encodings(self) -> dict[str, ClassTable]:
        """The class tables that the masks may follow; none if the classes are the values found."""
        declared = self.options.classes
        if declared is None and (found := find_class_file(self.layout.class_folders, bool(self.layout.encodings))):
            log.info(f"Classes from {found}")
            declared = str(found)
        if declared is None:
            encodings = self.layout.encodings
            if self.layout.convention and len(encodings) > 1:
                stated = self.layout.convention.stated_encoding(self.listing(self.split_names[0]).masks.values())
                return {stated: encodings[stated]} if stated else encodings
            return encodings
        table = declared if isinstance(declared, ClassTable) else read_class_table(Path(declared))
        return {"declared": self.layout.adopting(table, declared if isinstance(declared, str) else "The class table")}

    def legend(self, split: str) -> Legend:
        """It may hold strays. Other splits are scanned only if this one leaves the encoding open."""
        splits = [split] if self.encodings and self._stands_alone(split) else self.split_names
        legends = self._legends(splits, self.encodings or [_FOUND])
        fitting = _fitting(legends)
        if not fitting:
            return self._closest(splits[0], legends)
        if len(fitting) > 1:
            fitting = _fitting(self._legends(self.split_names, fitting)) or fitting
        if len(fitting) > 1:
            return self._usual(fitting)
        return next(iter(fitting.values()))

    def _legends(self, splits: list[str], encodings: Iterable[str]) -> dict[str, Legend]:
        """How each encoding reads the values of these splits."""
        codes = np.unique(np.concatenate([self.scan(split).codes for split in splits]))
        if not len(codes):
            raise self._unreadable_error(splits[0])
        options = self._stored_options
        if not self.encodings:
            if options.snap:
                raise InputError(f"{self.path}: --snap needs to know the classes. Pass --classes FILE.")
            self._refuse_blends(splits)
        histograms = [self.scan(split).histograms for split in splits]
        sharing = Sharing(codes, [part.codes for part in histograms], [part.lengths for part in histograms])
        spare_voids = self.layout.convention.spare_voids if self.layout.convention else {}
        legends = {}
        for name in encodings:
            classes, void = self.encodings.get(name), spare_voids.get(name)
            try:
                legends[name] = build_legend(sharing, classes, options, is_fixed=self._is_fixed, spare_void=void)
            except InputError as error:
                raise InputError(f"{self.path}: {error}") from error
        return legends

    def _closest(self, split: str, legends: dict[str, Legend]) -> Legend:
        """Of legends that all leave strays, the one that leaves them in the fewest masks."""
        strays = {name: self.strays(split, legend) for name, legend in legends.items()}
        if len(strays) > 1:
            self._refuse_mixture(strays)
        return legends[min(strays, key=lambda name: len(strays[name]))]

    def _usual(self, legends: dict[str, Legend]) -> Legend:
        """Of legends that all fit, the download's, unless a void of 255 shows that the masks were prepared."""
        convention = self.layout.convention
        usual = legends.get(convention.usual_encoding or "") if convention else None
        if usual is None or (255 in usual.values and 255 not in usual.classes.numbers):
            choices = " or ".join(f"--format {self.format}:{name}" for name in legends)
            raise InputError(f"{self.path}: the masks' values fit {' and '.join(legends)} ids alike. Pass {choices}.")
        return usual

    @property
    def _stored_options(self) -> ReadOptions:
        """With what to ignore given as stored values."""
        left = (text for text in self.options.ignore + self.layout.ignore if text not in self.layout.ignored_already)
        return replace(self.options, ignore=tuple(map(self.layout.stored_value, left)))

    @property
    def _is_fixed(self) -> bool:
        """Whether the format sets the masks' values."""
        return bool(self.encodings and "declared" not in self.encodings) or self.layout.category_values is not None

    def _stands_alone(self, split: str) -> bool:
        if self._is_fixed:
            return True
        is_tiff = any(mask.path.lower().endswith((".tif", ".tiff")) for mask in self.listing(split).masks.values())
        return stands_alone(self.scan(split).codes, self.encodings["declared"], self._stored_options, is_tiff)

    def strays(self, split: str, legend: Legend) -> dict[str, list[str]]:
        """The masks that hold values outside the class table, and those values."""
        scan, masks = self.scan(split), self.listing(split).masks
        found: dict[str, list[str]] = {}
        if STRAY in legend.train_ids:
            places = np.searchsorted(legend.codes, scan.histograms.codes)
            entries = np.flatnonzero(legend.train_ids[places] == STRAY)
            rows = row_of_entries(offsets_of(scan.histograms.lengths))[entries]
            values = legend.values[places[entries]]
            for row, value in sorted(set(zip(rows.tolist(), values.tolist()))):
                found.setdefault(masks[scan.ids[row]].path, []).append(legend.describe(value))
        return found

    def assemble(self, split: str, legend: Legend | None) -> Split:
        """The split's readable masks, with strays left out of the counts. Without a legend, every value is one."""
        scan, listing, classes = self.scan(split), self.listing(split), legend.classes if legend else ClassTable([])
        histograms = scan.histograms
        train_ids = legend.lookup(histograms.codes) if legend else np.full(len(histograms.codes), STRAY)
        kept = train_ids >= 0
        rows = row_of_entries(offsets_of(histograms.lengths))[kept]
        counts = ClassCounts.from_entries(
            scan.ids, classes.names, rows, train_ids[kept], histograms.pixels[kept], histograms.sizes
        )
        instances = None
        if listing.instances is not None and self.layout.instance_values is not None:
            instances = Instances.of(classes, self.layout.instance_values, listing.instances)
        return Split(f"{self.path} ({split})", classes, counts, listing, legend, instances)

    def _read_split(self, name: str) -> Split:
        self.refuse_jpeg(name)
        # Found classes rest on every split, so an unreadable mask in any of them could change the table.
        for split in [name] if self.encodings else self.split_names:
            if self.scan(split).unreadable and not self.options.skip_bad:
                raise self._unreadable_error(split)
        if not self.scan(name).ids:
            raise self._unreadable_error(name)
        if skipped := self.scan(name).unreadable:
            log.warning(f"Left out {plural(len(skipped), 'unreadable mask')} of {name}: {some(skipped, 3)}")
        legend = self.legend(name)
        if strays := self.strays(name, legend):
            many = max(map(len, strays.values())) > 8
            raise InputError(
                f"{self.path}: values outside the class table ({plural(len(legend.classes), 'class')}) "
                f"in {plural(len(strays), 'mask')}:{bullets((f'{path}: {some(v)}' for path, v in strays.items()), 5)}"
                f"Add them to the class table, pass --ignore VALUE, or {self._other_format()}."
                + (f"\nIf they are blends along edges: {SNAP_ADVICE}" if many else "")
            )
        return self.assemble(name, legend)

    def _other_format(self) -> str:
        overruled = [name for name in self.layout.encodings if name not in self.encodings]
        if len(overruled) == 1 and "declared" not in self.encodings:
            return f"pass --format {self.format}:{overruled[0]} if their names mislead"
        return "name the right --format"

    def _unreadable_error(self, split: str) -> InputError:
        unreadable = self.scan(split).unreadable
        if not unreadable:
            return InputError(f"{self.path}: the {split} split has no masks.")
        causes = bullets(f"{path}: {cause}" for path, cause in unreadable.items())
        return InputError(
            f"{plural(len(unreadable), 'mask')} cannot be read:{causes}"
            "Replace them, or pass --skip-bad to go on without them. The others need no second scan."
        )

    def refuse_jpeg(self, split: str) -> None:
        masks = self.listing(split).masks.values()
        jpeg = next((mask for mask in masks if mask.path[-5:].lower().endswith(JPEG_EXTENSIONS)), None)
        if jpeg and not self.options.snap:
            raise InputError(
                f"{jpeg.path}: this mask is a JPEG, whose compression invents values{describe_blends(jpeg)}. "
                f"{SNAP_ADVICE}"
            )

    def _refuse_blends(self, splits: list[str]) -> None:
        """Without a class table, every blend along a smoothed edge would become a class."""
        for split in splits:
            scan = self.scan(split)
            if scan.ids and scan.histograms.lengths.max() >= MIN_BLENDS:
                busiest = self.listing(split).masks[scan.ids[scan.histograms.lengths.argmax()]]
                if blends := describe_blends(busiest):
                    raise InputError(
                        f"{busiest.path}: its edges are anti-aliased, which invents values{blends}. {SNAP_ADVICE}"
                    )

    def _refuse_mixture(self, strays: dict[str, dict[str, list[str]]]) -> None:
        (first, in_first), (second, in_second) = strays.items()
        only_first = sorted(in_second.keys() - in_first.keys())
        only_second = sorted(in_first.keys() - in_second.keys())
        if only_first and only_second:
            raise InputError(
                f"{self.path}: {first} and {second} ids are mixed.\n"
                f"  {only_first[0]} must be {first}: {some(in_second[only_first[0]])}\n"
                f"  {only_second[0]} must be {second}: {some(in_first[only_second[0]])}\n"
                "Keep each kind in a folder of its own, or unpack the download again."
            )


def _fitting(legends: dict[str, Legend]) -> dict[str, Legend]:
    """Those that leave no strays. Of legends that read every value alike, one stays."""
    distinct = {legend.train_ids.tobytes(): name for name, legend in legends.items() if STRAY not in legend.train_ids}
    return {name: legends[name] for name in distinct.values()}
