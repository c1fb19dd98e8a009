"""Effects of the process: devices, files, signals, checkpoints and logs."""
