"""Formats that ltss does not read. They are recognised so that nothing else is read in their place."""

from ltss_data.formats.core.annotations import AnnotationKind, Annotations, find_annotations
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS
from ltss_data.formats.core.names import having
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.support.errors import InputError

_SAVE = "Save each image's mask as a PNG of class ids."

_ARCHIVES = AnnotationKind(
    "archives in a folder",
    (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"),
    fix="Name one zip archive, or unpack them.",
    holds_masks=False,
    labels_images=False,
)
_KINDS = (
    AnnotationKind("LabelMe XML annotations", (".xml",), r"(?s)\A(?=.*<annotation>)(?=.*<pt>)", per_image=True),
    AnnotationKind("Pascal VOC XML boxes", (".xml",), r"<annotation[ >]", per_image=True, holds_masks=False),
    AnnotationKind(
        "NIfTI volumes in this layout",
        (".nii", ".nii.gz"),
        fix="Put them in imagesTr/ and labelsTr/, beside a dataset.json with their labels.",
        per_image=True,
    ),
    AnnotationKind(
        "run lengths without a header", (".csv",), r'\A.*,"?([0-9]+ [0-9]+ ){2}', "Add the header 'image,class,rle'."
    ),
    AnnotationKind("Arrow files", (".arrow",), fix="Save the dataset with `to_parquet`."),
    _ARCHIVES,
)
# Whether these are masks shows only by where they lie, or by their names.
_OTHER_FILES = AnnotationKind(
    "masks of this file type",
    (".npy", ".npz", ".mat", ".h5", ".nrrd", ".mha", ".exr", ".jp2", ".tga", ".psd", ".xcf", ".webp", ".ppm", ".pgm"),
    fix=_SAVE,
    per_image=True,
)


class Unread(Format):
    strongest = Evidence.EXTENSION

    def recognise(self, target: Target) -> Claim | None:
        path = target.path
        if target.is_folder:
            found = target.annotations_of(self)
            return Claim.refusing(Evidence.TRACE, found[0].error(path)) if found else None
        if path.name.lower().endswith(PICTURE_EXTENSIONS):
            problem = "is one image. Name the folder that holds the masks."
        elif path.suffix.lower() in (".tar", ".gz", ".tgz", ".xlsx", ".xls"):
            problem = "cannot be read as it is. Unpack an archive that is no zip, and save a spreadsheet as CSV."
        else:
            return None
        return Claim.refusing(Evidence.EXTENSION, InputError(f"{path} {problem}"))

    def annotations(self, target: Target) -> list[Annotations]:
        others = having(target.tree.files, _OTHER_FILES.extensions).items()
        in_mask_folders = [Annotations(_OTHER_FILES, *entry) for entry in others if place_of(entry[0]).role == "masks"]
        return find_annotations(target.tree, _KINDS) + in_mask_folders
