"""Resolving the inputs of a prediction to scans."""

from collections.abc import Sequence
from pathlib import Path

from monai_semiseg.console import log
from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.manifest import MANIFEST
from monai_semiseg.engine import distributed
from monai_semiseg.errors import UserError
from monai_semiseg.io import ScanSource, SearchResult, find_scans
from monai_semiseg.provenance import OutputManifest, find_unedited_predictions


def find_inputs(inputs: Sequence[str | Path], output_dir: str | Path) -> SearchResult[ScanSource]:
    """Return this rank's scans in ``inputs``, without earlier outputs. A dataset gives its test images."""
    paths = [path for input_path in inputs for path in _expand_dataset(Path(str(input_path)))]
    search = find_scans(paths)
    outputs = _find_outputs([source.paths[0] for source in search.sources], Path(str(output_dir)))
    if outputs:
        log.info("Skipped %d output(s) of earlier predictions, such as %s.", len(outputs), min(outputs))
        # Search again without them, so that they do not affect the case names.
        scans = [path for source in search.sources if source.paths[0] not in outputs for path in source.paths]
        search = SearchResult(find_scans(scans).sources, search.problems)
    if not search.sources:
        raise UserError("\n".join(search.problems) or f"There are no scans in {', '.join(map(str, inputs))}.")
    distributed.all_reduce_max(0)  # A barrier: no rank writes a mask until all have searched.
    rank = distributed.get_rank()
    return SearchResult(search.sources[rank :: distributed.get_world_size()], [] if rank else search.problems)


def _expand_dataset(path: Path) -> list[Path]:
    if not (path / MANIFEST).is_file():
        return [path]
    dataset = Dataset.open(path)
    if dataset.test:
        return [path / case.image for case in dataset.test]
    other_cases = dataset.unlabeled or dataset.validation or dataset.training
    example = f", such as {(path / other_cases[0].image).parent}" if other_cases else ""
    raise UserError(f"The dataset {path} has no test cases.\nName a directory of scans{example}.")


def _find_outputs(paths: Sequence[Path], output_dir: Path) -> set[Path]:
    """Return the ``paths`` that are recorded in ``output_dir``, edited or not, or are unedited elsewhere."""
    recorded = {path.resolve() for path in OutputManifest(output_dir).list_paths()}
    outputs = {path for path in paths if path.resolve() in recorded}
    return outputs | find_unedited_predictions(set(paths) - outputs)
