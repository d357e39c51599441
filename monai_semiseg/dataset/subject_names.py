"""Parsing one file or directory name: which part identifies a subject, and which describes the scan."""

import re
from dataclasses import dataclass

_SEPARATOR = r"[\s_.()\-]"
_WORD_START = r"(?<![^\W_])"

_SCAN_WORD = (
    r"pre|post|(pre|post)-?(op|contrast|treatment|tx|rt)|before|after|baseline|bl"
    r"|follow[_ -]?up|fu|retest|rescan"
    r"|t[12](w|c|ce|gd|n|f)?|flair|dwi|adc|swi|pd|bold|cine|ct|cta|cbct|pet|suv|mr|mri|us|xray|anat|func"
    r"|arterial|venous|portal|delayed|native|contrast|ed|es|diastole|systole|inhale|exhale|[24]ch"
    r"|left|right|od|os|cc|mlo|ap|pa|lat|lateral|ax|axial|cor|coronal|sag|sagittal|sa|sax|lax"
    r"|image|img|scan|volume|vol|data|orig|raw|nifti|dicom"
)
_COUNTER_WORD = (
    r"frame|slice|visit|ses|session|tp|timepoint|time|day|week|month|year|phase|echo|run|series"
    r"|follow[_ -]?up|fu"
)
_DATE = r"(19|20)\d\d[_.-]?(0[1-9]|1[0-2])[_.-]?(0[1-9]|[12]\d|3[01])"
_COUNTER = rf"({_COUNTER_WORD}){_SEPARATOR}?\d+|[tv]\d|{_DATE}"
_GROUP_WORD = (
    r"site|cent(er|re)|hospital|clinic|institution|vendor|scanner|cohort|group|batch|part|fold|split|set|dataset"
    r"|task|study|trial|class|grade|stage|type|train(ing)?|val(id(ation)?)?|test(ing)?|(un)?labell?ed|all|new|old"
    r"|benign|malignant|normal|abnormal|healthy|control|positive|negative|tumou?r|lesion|cancer|[hl]gg"
    r"|image(s(tr|ts|val))?|img|scan|volume|input|export|data"
)

_SCAN_SUFFIX = re.compile(rf"(^|{_SEPARATOR}+)({_SCAN_WORD}|(?P<counter>{_COUNTER}))\)?$", re.IGNORECASE)
_SUFFIX_AFTER_NUMBER = re.compile(rf"(?<=\d)({_SEPARATOR}+[a-z]|pre|post|baseline|followup)$", re.IGNORECASE)
_SCAN_PREFIX = re.compile(rf"({_SCAN_WORD}){_SEPARATOR}+(?P<subject>.*\d.*)", re.IGNORECASE)
_BIDS_SUBJECT = re.compile(rf"{_WORD_START}sub-[a-z0-9]+(?=_|$)", re.IGNORECASE)
_SUBJECT_NUMBER = re.compile(
    rf"{_WORD_START}((patient|pat|pt|p|subject|subj|sub|participant)|(?P<case>case)){_SEPARATOR}?"
    rf"((19|20)\d\d{_SEPARATOR}(?=\d))?\d+(?=[a-z]?(?![^\W_]))",
    re.IGNORECASE,
)
_GROUP_NAME = re.compile(
    rf"({_GROUP_WORD})s?({_SEPARATOR}*\d*|{_SEPARATOR}+[a-z]+)|(patient|subject|case|sample)s?", re.IGNORECASE
)
_GROUP_PART = re.compile(
    rf"{_WORD_START}(task|dataset|site|cent(er|re)|batch|fold)\d|[a-z](19|20)\d\d$", re.IGNORECASE
)
_NUMBER_SUFFIX = re.compile(rf"(.*\d){_SEPARATOR}+((scan|image|img){_SEPARATOR}?)?\d+\)?", re.IGNORECASE)
_WORD_SUFFIX = re.compile(rf"(.*\d){_SEPARATOR}+(\D+)")


@dataclass(frozen=True)
class ParsedName:
    """The parts of a name.

    Attributes:
        subject: the name without the suffixes that describe a scan; empty if it only describes a scan.
        is_explicit: whether the name declares a subject, as ``patient001``, ``p07`` and ``sub-01`` do.
        prefix: a shorter part of ``subject`` that might be the subject, such as ``A12`` of ``A12_3``.
        suffix: the text after ``prefix``, if it consists of words rather than numbers.
        is_counter: whether a name without a subject is a counter or a date, such as ``frame_001``.
    """

    subject: str
    is_explicit: bool = False
    prefix: str | None = None
    suffix: str | None = None
    is_counter: bool = False


def parse_name(name: str) -> ParsedName:
    """Split a file stem or a directory name into its subject and the description of the scan."""
    if match := _BIDS_SUBJECT.search(name):
        return ParsedName(name[: match.end()], is_explicit=True)
    if match := _SUBJECT_NUMBER.search(name):
        # In `case_1_001`, the first number could identify a site.
        if not (match["case"] and re.fullmatch(rf"({_SEPARATOR}+\d+)+", name[match.end() :])):
            qualifier = _strip_scan_suffixes(re.sub(rf"{_SEPARATOR}+$", "", name[: match.start()]))[0]
            return ParsedName(name[0 if qualifier else match.start() : match.end()], is_explicit=True)
        return ParsedName(name, prefix=name[: match.end()])

    subject, has_counter = _strip_scan_suffixes(name)
    if not subject:
        return ParsedName("", is_counter=has_counter)
    if subject != name and is_group_name(subject):
        return ParsedName(subject if has_digit(subject) and not has_counter else name)
    if has_counter and not has_digit(subject):  # `smith_visit1`, but also `liver_slice_001`
        return ParsedName(name, prefix=subject)
    if (match := _NUMBER_SUFFIX.fullmatch(subject)) and not is_group_name(match[1]):
        return ParsedName(subject, prefix=match[1])
    if (match := _WORD_SUFFIX.fullmatch(subject)) and not is_group_name(match[1]):
        return ParsedName(subject, prefix=match[1], suffix=match[2])
    if match := _SCAN_PREFIX.fullmatch(subject):  # `ct_001` and `mr_001` may be from separate cohorts.
        return ParsedName(subject, prefix=match["subject"])
    return ParsedName(subject)


def is_group_name(name: str) -> bool:
    """Return whether ``name`` denotes a group of patients, as ``benign``, ``site_a`` and ``fold1`` do."""
    if _SUBJECT_NUMBER.search(name) or re.fullmatch(
        r"(sample|image|img|scan|volume)\W?_?\d+", name, re.IGNORECASE
    ):
        return False
    return bool(_GROUP_NAME.fullmatch(name) or _GROUP_PART.search(name))


def has_digit(name: str) -> bool:
    return any(character.isdigit() for character in name)


def _strip_scan_suffixes(name: str) -> tuple[str, bool]:
    """Return ``name`` without sequence, side and time point suffixes, and whether one was a counter."""
    has_counter = False
    while name and (match := _SCAN_SUFFIX.search(name) or _SUFFIX_AFTER_NUMBER.search(name)):
        has_counter |= bool(match.groupdict().get("counter"))
        name = name[: match.start()]
    return name, has_counter
