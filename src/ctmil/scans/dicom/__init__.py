"""DICOM files to a `Scan`: parse the headers, choose a series, place its slices, decode."""
