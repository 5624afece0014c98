"""Long-tailed statistics, subsets and scores for segmentation datasets. Nothing here needs torch."""

from typing import TYPE_CHECKING

from ltss_data.lazy import lazy_exports

if TYPE_CHECKING:
    from ltss_data.check import check_dataset as check_dataset
    from ltss_data.errors import InputError as InputError
    from ltss_data.exporting import export as export
    from ltss_data.manifest import read_manifest as read_manifest
    from ltss_data.manifest import write_manifest as write_manifest
    from ltss_data.measures import frequency_groups as frequency_groups
    from ltss_data.measures import gini as gini
    from ltss_data.opening import open_dataset as open_dataset
    from ltss_data.options import ReadOptions as ReadOptions
    from ltss_data.run import Run as Run
    from ltss_data.scoring.comparison import compare as compare
    from ltss_data.scoring.comparison import load_entries as load_entries
    from ltss_data.scoring.confusion import Confusion as Confusion
    from ltss_data.scoring.evaluation import Evaluation as Evaluation
    from ltss_data.scoring.predictions import score_predictions as score_predictions
    from ltss_data.splitting import split_dataset as split_dataset
    from ltss_data.subsets.build import build_control as build_control
    from ltss_data.subsets.build import build_subset as build_subset
    from ltss_data.workspace import Workspace as Workspace

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "check": "check_dataset",
        "errors": "InputError",
        "exporting": "export",
        "manifest": "read_manifest write_manifest",
        "measures": "frequency_groups gini",
        "opening": "open_dataset",
        "options": "ReadOptions",
        "run": "Run",
        "scoring.comparison": "compare load_entries",
        "scoring.confusion": "Confusion",
        "scoring.evaluation": "Evaluation",
        "scoring.predictions": "score_predictions",
        "splitting": "split_dataset",
        "subsets.build": "build_control build_subset",
        "workspace": "Workspace",
    },
)
