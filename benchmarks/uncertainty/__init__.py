"""The accuracy estimate, calibration, novelty and drift, with constants that never saw the scored dataset."""
