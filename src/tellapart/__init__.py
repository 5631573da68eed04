"""Tell doctor from patient in recorded consultations, offline and without a transcript."""
