"""What a run consists of, and in what order."""
