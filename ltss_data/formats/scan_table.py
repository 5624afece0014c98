"""The Parquet table of an earlier scan."""

from functools import partial

from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.target import Target
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError


class ScanTable(Format):
    strongest = Evidence.EXTENSION

    def recognise(self, target: Target) -> Claim | None:
        if target.is_folder or target.path.suffix.lower() != ".parquet":
            return None
        return Claim(Evidence.EXTENSION, partial(_counts, target))


def _counts(target: Target) -> ClassCounts:
    from ltss_data.stats.parquet import read_counts

    if target.options.ignore or target.options.classes:
        raise InputError(f"{target.path} has its classes fixed. Scan the dataset again with --ignore or --classes.")
    return read_counts(target.path)
