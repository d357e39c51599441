"""MONAI Label's local datastore, adapted to the way that 3D Slicer uploads scans.

Slicer uploads every volume that it opened itself, also one that is a study already. It names the upload after
the volume, and uses that name in later requests whatever id the server returns. The name of a DICOM volume,
such as ``2: T1 AX``, is no file name and recurs from patient to patient, so it is an alias of a generated id.
"""

import hashlib
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import HTTPException
from monailabel.datastore.local import LocalDatastore
from monailabel.interfaces.datastore import DefaultLabelTag
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform

from monai_semiseg.files import compute_file_hash
from monai_semiseg.io import Grid, Scan, read_scan
from monai_semiseg.io.formats import IMAGE_2D, METAIMAGE, NIFTI, NRRD, get_suffix
from monai_semiseg.label.guard import is_series_name, reject_detached_header, translate_user_errors
from monai_semiseg.label.studies import Study, exclude_predictions

_STUDY_SUFFIXES = NIFTI + NRRD + METAIMAGE + IMAGE_2D
_SERIES_KEY = "series_upload"
"""The entry in a study's image info that holds its series name, its grid and its latest upload time."""
_MAX_ID_DESCRIPTION_LENGTH = 40


class StudyDatastore(LocalDatastore):
    """A datastore that never overwrites a scan, and records which labels a client submitted."""

    def __init__(self, studies_dir: str) -> None:
        # The base class takes the last pattern that matches, and is case-sensitive.
        suffixes = sorted(_STUDY_SUFFIXES, key=len)
        patterns = [f"*{spelling}" for suffix in suffixes for spelling in (suffix, suffix.upper())]
        super().__init__(studies_dir, extensions=patterns)

    def list_studies(self) -> list[Study]:
        """Return the studies by name, without unedited predictions."""
        return exclude_predictions([self._get_study(study_id) for study_id in sorted(self.list_images())])

    def resolve_id(self, name: str) -> str:
        """Return the study id that a request's ``name`` denotes: for a series name, its latest upload."""
        return next(iter(self._find_series_uploads(name)), name)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        upload_path = Path(image_filename)
        reject_detached_header(upload_path)
        image_info.pop(_SERIES_KEY, None)
        with translate_user_errors():
            if self.get_image_uri(image_id):
                if not self._holds_scan(image_id, read_scan(upload_path)):
                    raise HTTPException(
                        409,
                        f"The study {image_id} holds a different scan, which is not overwritten. "
                        "Close the scene, rename your file, and open it again.",
                    )
                return image_id
            if is_series_name(image_id):
                return self._add_series(image_id, upload_path, image_info)
        return super().add_image(image_id, image_filename, image_info)

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        label_path = Path(label_filename)
        if not self.get_image_uri(self.resolve_id(image_id)):
            raise HTTPException(404, f"There is no study {image_id}.")
        reject_detached_header(label_path)
        with translate_user_errors():
            study_id = self._find_annotated_study(image_id, label_path)
        return super().save_label(study_id, label_filename, label_tag, label_info | {"submitted": True})

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return super().get_label_uri(self.resolve_id(label_id), label_tag)

    def _get_study(self, study_id: str) -> Study:
        label_uri = self.get_label_uri(study_id, DefaultLabelTag.FINAL)
        label_info = self.get_label_info(study_id, DefaultLabelTag.FINAL)
        return Study(
            study_id,
            Path(self.get_image_uri(study_id)),
            Path(label_uri) if label_uri else None,
            is_submitted=bool(label_info.get("submitted")),
            segment_names={segment["idx"]: segment["name"] for segment in label_info.get("label_info") or ()},
            is_series_upload=_SERIES_KEY in self.get_image_info(study_id),
        )

    def _holds_scan(self, study_id: str, scan: Scan) -> bool:
        return _is_same_scan(read_scan(Path(self.get_image_uri(study_id))), scan)

    def _find_series_uploads(self, name: str, grid: Grid | None = None) -> list[str]:
        """Return the ids of the studies uploaded as ``name``, and on ``grid`` if given, the latest first."""
        if not is_series_name(name) or self.get_image_uri(name):
            return []
        upload_times = {}
        for study_id in self.list_images():
            upload = self.get_image_info(study_id).get(_SERIES_KEY)
            if not upload or upload["name"] != name:
                continue
            if grid is None or grid.matches(Grid(upload["shape"], upload["affine"])):
                upload_times[study_id] = upload["time"]
        return sorted(upload_times, key=upload_times.__getitem__, reverse=True)

    def _add_series(self, name: str, upload_path: Path, image_info: dict[str, Any]) -> str:
        """Add a study for the scan unless it has one, and make ``name`` denote that study."""
        scan = read_scan(upload_path)
        candidate_ids = self._find_series_uploads(name, scan.grid)
        study_id = next((study_id for study_id in candidate_ids if self._holds_scan(study_id, scan)), None)
        if study_id is None:
            study_id = _make_study_id(name, upload_path)
            if not self.get_image_uri(study_id):
                super().add_image(study_id, str(upload_path), image_info)
        grid = scan.grid
        upload = {"name": name, "shape": grid.shape, "affine": grid.affine.tolist(), "time": time.time()}
        self.update_image_info(study_id, {_SERIES_KEY: upload})
        return study_id

    def _find_annotated_study(self, name: str, label_path: Path) -> str:
        """Return the study of a label. Its grid tells apart the open scans of clients that use one name."""
        if len(self._find_series_uploads(name)) > 1 and get_suffix(label_path) in _STUDY_SUFFIXES:
            grid = read_scan(label_path).grid
            if study_ids := self._find_series_uploads(name, grid):
                return study_ids[0]
        return self.resolve_id(name)


def _make_study_id(series_name: str, upload_path: Path) -> str:
    """Return an id such as ``2_T1_AX-5f1c09ab37de``, which is a valid file name on every system."""
    description = re.sub(r"\W+", "_", series_name)[:_MAX_ID_DESCRIPTION_LENGTH]
    content = f"{compute_file_hash(upload_path)} {series_name}"
    return f"{description}-{hashlib.sha256(content.encode()).hexdigest()[:12]}"


def _is_same_scan(stored: Scan, upload: Scan) -> bool:
    """Return whether both have the same voxels at the same positions, in any file format and axis order."""

    def has_stored_voxels(data: np.ndarray) -> bool:
        return data.shape == stored.data.shape and np.allclose(data, stored.data)

    if stored.is_2d_image:
        return has_stored_voxels(upload.data)
    for affine in (stored.grid.affine, stored.grid.itk_affine):
        if affine is None:
            continue
        transform = ornt_transform(io_orientation(upload.grid.affine), io_orientation(affine))
        data = np.moveaxis(apply_orientation(np.moveaxis(upload.data, 0, -1), transform), -1, 0)
        grid = Grid(data.shape[1:], upload.grid.affine @ inv_ornt_aff(transform, upload.grid.shape))
        if grid.matches(Grid(stored.grid.shape, affine)) and has_stored_voxels(data):
            return True
    return False
