"""The ``semiseg`` command: parsing and printing only."""
