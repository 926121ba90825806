import numpy as np

from bluesky_autostm.catalog import StoredRun, runs_table
from tests.catalog.archives import digest


def test_a_catalog_of_format_1_opens_whole(simulated):
    assert list(runs_table(simulated)["outcome"]) == ["success"] * 4 + ["unfinished"]
    for uid, streams in simulated.emitted.items():
        run = StoredRun(simulated[uid])
        read = {"trials": run.trials, "notices": run.notices, "result": [run.result]}
        for stream, events in streams.items():
            if stream in run.frame_streams:
                assert [digest(frame) for frame in run.frames(stream)] == events
            elif stream in read:
                for row, event in zip(read[stream], events, strict=True):
                    np.testing.assert_equal({key: row.to_data()[key] for key in event}, event)
            elif stream == "surrogate":
                assert run.map(len(events) - 1)["mean"].where(run.map()["allowed"]).max() > 1
            else:
                assert len(run.atoms()) == events[0]["atom_count"] > 50
        assert sum(name == "event" for name, _ in run.run.documents()) == sum(map(len, streams.values()))
