"""The background jobs: archiving the log, moving the watermark, training, snapshots, rebuilds and messages."""
