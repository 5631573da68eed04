"""The removal of crying and laughter keeps ordinary speech."""

import pytest

import tellapart


@pytest.mark.parametrize(("recording", "speaker"), [("call012", "doctor-hv40"), ("call015", "doctor-hv40")])
def test_first_formant_of_a_low_telephone_voice_is_not_crying(data_directory, recording, speaker):
    directory = data_directory / "calls/clinic"
    rows = tellapart.measure(directory / f"audio/{recording}.opus", directory / f"reference/{recording}.rttm", jobs=1)
    [row] = [row for row in rows if row["speaker"] == speaker]
    assert row["seconds_used"] > 0.8 * row["speech_seconds"]
