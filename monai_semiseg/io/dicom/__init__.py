"""Reading DICOM series, and reading and writing SEG and RTSTRUCT. Imported only for DICOM files."""
