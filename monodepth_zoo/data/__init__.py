"""One reader per data set, one sample type, and rendered scenes."""
