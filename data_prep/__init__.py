"""``semiseg-prep``: from a user's directories, or a benchmark's download, to a dataset."""
