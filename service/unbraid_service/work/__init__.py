"""Running the drivers of datasets, jobs and exports, so that none is ever lost."""
