"""Training and inference for long-tailed semantic segmentation."""

from typing import TYPE_CHECKING

from ltss_data.lazy import lazy_exports

if TYPE_CHECKING:
    from ltss_train.calibration import calibrate as calibrate
    from ltss_train.evaluation import evaluate as evaluate
    from ltss_train.inference import Inference as Inference
    from ltss_train.inference import Predictor as Predictor
    from ltss_train.interop.checkpoint import export_transformers as export_transformers
    from ltss_train.planning import plan as plan
    from ltss_train.sweeps import plan_sweep as plan_sweep
    from ltss_train.sweeps import run_sweep as run_sweep
    from ltss_train.training import resume as resume
    from ltss_train.training import train as train

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "calibration": "calibrate",
        "evaluation": "evaluate",
        "inference": "Inference Predictor",
        "interop.checkpoint": "export_transformers",
        "sweeps": "plan_sweep run_sweep",
        "planning": "plan",
        "training": "resume train",
    },
)
