"""The application: from a config to runs, sweeps and their files."""
