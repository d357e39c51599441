"""Selecting one class table for an evaluation, and the encoding that its predictions use."""

from collections.abc import Iterable, Sequence

from monai_semiseg.console import log
from monai_semiseg.dataset import IGNORE, Dataset
from monai_semiseg.dataset.class_mapping import BINARY_VALUES, ClassMapping, Encoding, format_classes
from monai_semiseg.dataset.classes import Segment, find_classes, has_reordered_palettes
from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.run_length import RunLengthMask
from monai_semiseg.evaluation.stored_labels import validate_class_indices
from monai_semiseg.io import LabelClass


class ClassMatcher:
    """Maps the values of predictions and references to indices into ``classes``, or to ``IGNORE``.

    The references define the classes. A class that only predictions contain is appended when it is mapped.

    Args:
        dataset: The dataset that stores the references, if any. Its class table is used.
        ignore: The references' value for unannotated voxels.
    """

    def __init__(
        self,
        predictions: Sequence[RunLengthMask],
        references: Sequence[RunLengthMask],
        dataset: Dataset | None,
        ignore: int | None,
    ) -> None:
        self._dataset, self._ignore = dataset, ignore
        if dataset:
            classes = dataset.classes
            self._reference_indices = {
                Segment(dataset.name, label_class.value, 0, label_class.name): index
                for index, label_class in enumerate(classes[1:], start=1)
            }
        else:
            classes, self._reference_indices = find_classes(self._list_segments(*references))
        self._mapping = ClassMapping(
            classes, [(segment.value, index) for segment, index in self._reference_indices.items()]
        )
        self._named_encoding, self._unnamed_encoding = self._select_encodings(predictions)

    @property
    def classes(self) -> list[LabelClass]:
        """The class table, background first."""
        return self._mapping.classes

    def map_reference(self, mask: RunLengthMask) -> dict[int, int]:
        """Return the class index of each value of a reference."""
        if self._dataset:
            validate_class_indices(mask, self._dataset)
            return {index: index for index in mask.name_by_value}
        index_by_value = {
            segment.value: self._reference_indices[segment] for segment in self._list_segments(mask)
        }
        if self._ignore is not None:
            index_by_value[self._ignore] = IGNORE
        return index_by_value

    def map_prediction(self, mask: RunLengthMask) -> dict[int, int]:
        """Return the class index of each value of a prediction."""
        return {segment.value: self._map_segment(segment) for segment in self._list_segments(mask)}

    def format_classes(self, indices: Iterable[int]) -> str:
        """List the classes with these ``indices`` for a message."""
        return format_classes(self.classes[index] for index in sorted(indices))

    def _list_segments(self, *masks: RunLengthMask) -> list[Segment]:
        return [
            Segment(
                str(mask.path), value, 0, name, mask.color_by_value.get(value), mask.color_by_value.get(0)
            )
            for mask in masks
            for value, name in mask.name_by_value.items()
            if value != self._ignore
        ]

    def _select_encodings(self, predictions: Sequence[RunLengthMask]) -> tuple[Encoding, Encoding]:
        """Return the encodings of the predictions' named segments and of their unnamed segments."""
        segments = self._list_segments(*predictions)
        names, values = _collect_names_and_values(segments)
        reference_names, reference_values = _collect_names_and_values(self._reference_indices)

        if self._is_binary(predictions):
            has_other_identifier = (
                names - reference_names if names and reference_names else values - reference_values
            )
            if has_other_identifier:
                log.info(
                    "The predictions and the references each hold one class, so %s is scored as %s.",
                    " or ".join(sorted(names or map(str, values))),
                    self.format_classes([1]),
                )
            return Encoding.BINARY, Encoding.BINARY

        if has_reordered_palettes([*segments, *self._reference_indices]):
            return Encoding.COLOR, Encoding.COLOR

        unnamed_encoding = Encoding.VALUE
        if self._dataset and values - reference_values and values <= set(range(len(self.classes))):
            unnamed_encoding = Encoding.INDEX
        # A dataset generates names for unnamed classes, so its names count only if a prediction has one.
        comparable_names = names & reference_names if self._dataset else reference_names
        if comparable_names:
            return Encoding.NAME, unnamed_encoding

        _validate_constant_values(segments)
        if unnamed_encoding is Encoding.INDEX:
            log.info("The predictions hold the dataset's class indices, not its original label values.")
        return unnamed_encoding, unnamed_encoding

    def _is_binary(self, predictions: Sequence[RunLengthMask]) -> bool:
        """Return whether both sides have one foreground class, possibly under another name or value."""
        if len(self.classes) != 2 or any(len(self._list_segments(mask)) > 1 for mask in predictions):
            return False
        names, values = _collect_names_and_values(self._list_segments(*predictions))
        if len(names) == 1 or values == {255}:
            return True
        # Against an unnamed value such as 2, the value 1 can be another class of the same labeling scheme.
        reference_names, reference_values = _collect_names_and_values(self._reference_indices)
        return values <= BINARY_VALUES and (bool(reference_names) or reference_values <= BINARY_VALUES)

    def _map_segment(self, segment: Segment) -> int:
        encoding = self._named_encoding if segment.name else self._unnamed_encoding
        indices = self._mapping.find_indices(segment.value, segment.name, encoding, segment.color)
        if len(indices) > 1:
            raise UserError(
                f"{segment.case} has no segment names, and the references use its value {segment.value} for "
                f"each of {', '.join(self.classes[index].name for index in indices)}.\n"
                "Predict with --format seg-nrrd, or set each name's value with --segments."
            )
        return indices[0] if indices else self._add_class(segment, encoding)

    def _add_class(self, segment: Segment, encoding: Encoding) -> int:
        if self._dataset and encoding is Encoding.VALUE:
            raise UserError(
                f"{segment.case} holds the value {segment.value}, but {self._dataset.root} has "
                f"{format_classes(self._dataset.classes[1:])}.\nCheck that the model has these classes."
            )
        if len(self.classes) == IGNORE:
            raise UserError(
                f"With {segment.case} the masks hold over {IGNORE - 1} classes.\n"
                "Give each type of structure one value, the same in every case."
            )
        index = self._mapping.add_class(segment.value, segment.name, segment.color)
        if encoding is Encoding.VALUE:
            self._mapping.add_value(segment.value, index)
        return index


def _collect_names_and_values(segments: Iterable[Segment]) -> tuple[set[str], set[int]]:
    segments = list(segments)
    names = {segment.name.casefold() for segment in segments if segment.name}
    return names, {segment.value for segment in segments}


def _validate_constant_values(segments: Sequence[Segment]) -> None:
    """Raise a ``UserError`` if one segment name has different values, which prevents matching by value."""
    first_by_name: dict[str, Segment] = {}
    for segment in segments:
        first = first_by_name.setdefault(segment.name.casefold(), segment) if segment.name else segment
        if first.value != segment.value:
            raise UserError(
                f"{segment.name} has the value {first.value} in {first.case} and {segment.value} in "
                f"{segment.case}, and the references have no such name to match it by.\n"
                "Give the names in the order of the references' values with --segments."
            )
