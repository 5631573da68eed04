"""Attribute the words of a user's own transcripts to the speakers of a study. Nothing is transcribed here."""
