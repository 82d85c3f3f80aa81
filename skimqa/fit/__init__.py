"""Fits and calibrates a skimmer for a reader, from questions and text alone."""

from skimqa.fit.fid_training import FidTraining, train_fid
from skimqa.fit.run import fit, recalibrate
from skimqa.fit.settings import FitSettings

__all__ = ["FidTraining", "FitSettings", "fit", "recalibrate", "train_fid"]
