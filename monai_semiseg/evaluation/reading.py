"""Reading the two masks of a case onto one grid."""

from collections.abc import Sequence

from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.alignment import align_masks
from monai_semiseg.evaluation.run_length import RunLengthMask
from monai_semiseg.io import MaskSource, Scan, ScanSource, SegmentRule, read_mask, read_scan
from monai_semiseg.io.formats import RASTER, get_suffix
from monai_semiseg.pairing import MaskPair


def read_mask_pair(
    pair: MaskPair, scans: Sequence[ScanSource], segment_rules: Sequence[SegmentRule] | None
) -> tuple[RunLengthMask, RunLengthMask]:
    """Return the aligned prediction and reference.

    A DICOM SEG or RTSTRUCT takes its grid from its series among ``scans``, or else from the other mask.
    """
    sources = pair.prediction, pair.reference
    prediction_path, reference_path = (source.paths[0] for source in sources)
    dicom_sources = [source for source in sources if get_suffix(source.paths[0]) not in RASTER]
    scan = _read_referenced_scan(dicom_sources[-1], scans) if dicom_sources else None
    series = scan if scan and scan.source.is_dicom else None
    masks = {
        source: read_mask(source, series, segment_rules) for source in sources if source not in dicom_sources
    }
    target = scan or next(iter(masks.values()), None)
    if target is None:
        raise UserError(
            f"{prediction_path} and {reference_path} are DICOM objects, which take their grid from their "
            "series.\nGive --images a directory that holds that series."
        )
    masks |= {source: read_mask(source, target, segment_rules) for source in dicom_sources}
    prediction, reference = masks[pair.prediction], masks[pair.reference]
    if segment_rules and not prediction.names and not reference.names and reference.data.any():
        raise UserError(
            f"--segments selects named segments, but neither {prediction_path} nor {reference_path} has "
            "segment names.\nOmit --segments, or save the masks as .seg.nrrd, DICOM SEG or RTSTRUCT."
        )
    prediction, reference = align_masks(prediction, reference)
    return RunLengthMask.from_mask(prediction, prediction_path), RunLengthMask.from_mask(
        reference, reference_path
    )


def _read_referenced_scan(source: MaskSource, scans: Sequence[ScanSource]) -> Scan | None:
    """Read the series that a SEG or an RTSTRUCT references, or else the only one of ``scans``."""
    for scan in scans:
        if scan.series_uid and scan.series_uid == source.referenced_series_uid:
            return read_scan(scan)
    return read_scan(scans[0]) if len(scans) == 1 else None
