"""An exported model in onnxruntime, without torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from ltss_data.labels.classes import ClassTable
from ltss_data.masks.pictures import Scaling, require_channels
from ltss_data.prediction.labeller import Labeller, PictureLike, Prediction
from ltss_data.runs.exports import OnnxExport
from ltss_data.runs.run import ONNX_FILE, Run
from ltss_data.support.errors import InputError, printable
from ltss_data.support.parallel import available_cores, read_ahead

MOST_STREAMS = 4  # each holds a picture's activations


@dataclass
class OnnxPredictor(Labeller):
    """predictor = OnnxPredictor.load("exported"); labels = predictor("photo.jpg")"""

    session: onnxruntime.InferenceSession
    classes: ClassTable
    scaling: Scaling
    run: Run | None
    streams: int = 1  # pictures that it works on side by side

    @classmethod
    def load(cls, export: OnnxExport | str | Path, for_many: bool = False) -> "OnnxPredictor":
        """`for_many` shares the cores among several pictures. Each then takes longer, and a folder less."""
        export = export if isinstance(export, OnnxExport) else OnnxExport.open(export)
        options, path = onnxruntime.SessionOptions(), export.folder / ONNX_FILE
        streams = min(MOST_STREAMS, available_cores()) if for_many else 1
        options.intra_op_num_threads = available_cores() // streams  # it would count the host's, and not a container's
        options.add_session_config_entry("session.force_spinning_stop", "1")  # others decode and write meanwhile
        options.log_severity_level = 3
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no type
            raise InputError(f"{path} cannot be loaded ({printable(str(error))[:200]}). Export it again.") from error
        return cls(session, export.run.record.classes, export.run.record.scaling, export.run, streams)

    @property
    def channels(self) -> int:
        return self.session.get_inputs()[0].shape[2]

    def __call__(self, picture: PictureLike) -> np.ndarray:
        """(H, W) train ids for a file, a Pillow image or an (H, W) or (H, W, 3) RGB array."""
        return self.labels_of(self.picture_of(picture))

    def predictions(self, pictures: list[np.ndarray], confidence: bool = False) -> list[Prediction]:
        return [Prediction(*self._outputs(picture)[: 1 + confidence]) for picture in pictures]

    def stream[T](
        self, pictures: Iterable[tuple[T, np.ndarray]], confidence: bool = False
    ) -> Iterator[tuple[T, Prediction]]:
        return read_ahead(lambda pair: (pair[0], self.predictions([pair[1]], confidence)[0]), pictures, self.streams)

    def _outputs(self, picture: np.ndarray) -> list[np.ndarray]:
        if picture.ndim == 4:
            return list(map(np.stack, zip(*map(self._outputs, picture))))
        labels, confidence = self.session.run(None, {"image": require_channels(picture, self.channels)})
        return [labels.astype(self.classes.dtype), confidence]
