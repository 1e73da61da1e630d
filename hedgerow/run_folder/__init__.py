"""Saves and loads run folders. A model is stored as JSON and arrays, beside its settings, metrics and report."""

from hedgerow.run_folder.loading import load
from hedgerow.run_folder.ownership import check_free
from hedgerow.run_folder.saving import save, save_adapted, write_model, write_run

__all__ = ["check_free", "load", "save", "save_adapted", "write_model", "write_run"]
