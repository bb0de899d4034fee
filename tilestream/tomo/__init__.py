"""Tomography scans: projections, with their darks, flats and angles."""

from tilestream.tomo.opening import open
from tilestream.tomo.scan import Scan

__all__ = ["Scan", "open"]
