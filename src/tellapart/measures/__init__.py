"""Timing, rate and voice measures of each speaker. The entry point is `pipeline.measure_recording`."""
