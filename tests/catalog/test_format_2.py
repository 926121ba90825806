import numpy as np

from bluesky_autostm.catalog import StoredRun, by_plan, read_night
from tests.catalog.archives import digest


def test_a_catalog_of_format_2_opens_with_every_kind_of_stream(explored):
    # Reading every stream of every run would take far longer.
    examples = {
        stream.rstrip("0123456789x"): (uid, stream, events)
        for uid, streams in explored.emitted.items()
        for stream, events in streams.items()
    }
    for uid, stream, events in examples.values():
        run = StoredRun(explored[uid])
        if isinstance(events[0], str):
            assert [digest(frame) for frame in run.frames(stream)] == events
        else:
            for row, event in zip(run.rows(stream), events, strict=True):
                np.testing.assert_equal({key: row[key] for key in event}, event)
    mapped = StoredRun(explored.search(by_plan("map_spectra"))[-1])
    assert mapped.spectral_map().measured.sum() == (mapped.spectra().role == "point").sum() == 20
    night = read_night(explored.search(by_plan("explore"))[-1])
    assert [step.uid for step in night.steps] == list(explored.emitted)[1:-2]
    assert abs(night.kinds[0].peak_mV + 250) < 10
