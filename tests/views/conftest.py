import pytest
from matplotlib.backends.backend_agg import RendererAgg

from bluesky_autostm.catalog import StoredRun, catalog_writer
from bluesky_autostm.views import report
from tests.catalog.conftest import catalog, explored, simulated  # noqa: F401 - fixtures
from tests.views.reports import MARKUP, Reported, store_odd_runs


@pytest.fixture(scope="session")
def reports(simulated, explored, catalog):  # noqa: F811
    """Return the report of a stored run by name. Each is made once."""
    runs = {"tune": simulated[2], "track": simulated[3], "count": simulated[4], "killed": simulated[5]}
    runs |= {run.start["plan_name"]: run for run in explored.values() if run.start["plan_name"] != "tune"}
    runs["find_area"] = explored[list(explored.emitted)[1]]  # the one with an overview
    runs |= {name: catalog[uid] for name, uid in store_odd_runs(catalog_writer(catalog)).items()}
    made, draw_text = {}, RendererAgg.draw_text

    def make(name):
        run, sizes_pt = StoredRun(runs[name]), []
        if name == "tune":
            run.start["sample"] = MARKUP

        def measure(renderer, context, x, y, text, font, *rest, **options):
            sizes_pt.append(font.get_size_in_points())
            draw_text(renderer, context, x, y, text, font, *rest, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RendererAgg, "draw_text", measure)
            return Reported(run, report.sections(run), min(sizes_pt, default=0))

    return lambda name: made.get(name) or made.setdefault(name, make(name))
