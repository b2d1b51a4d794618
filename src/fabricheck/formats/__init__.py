"""Other tools' text, read and written."""
