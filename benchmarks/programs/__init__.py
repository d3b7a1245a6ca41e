"""The timed programs: `<job>_<dialect>.py`, with one interface for all the dialects of a job."""
