"""A simulated instrument's time, read without a link, as the wall clock is on a real instrument."""


class InstrumentClock:
    """It saves a round trip for every wait, which is a third of those in a ramp."""

    def __init__(self, instrument):
        self._instrument, self.speedup = instrument, instrument.speedup

    def now_s(self):
        return self._instrument.time_s

    def sleep(self, duration_s):
        self._instrument.dwell(duration_s)
