"""Segmentation metrics, overlays and the HTML report. Does not import torch."""
