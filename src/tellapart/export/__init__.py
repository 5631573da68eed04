"""Files that may leave the study. Each is built from an allow-list of fields, never by filtering the study's own."""
