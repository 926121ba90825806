"""Any sequence of requests, faults and stops, judged by the simulator's own record."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from harness.rigs import rig
from ophyd_devices.stm import LimitError, Limits, STMError
from sim_ioc.instrument import FAULTS
from tests.device.helpers import WAIT_S, after, setting

LIMITS = Limits(bias_mV=(10, 1500), excluded_bias_mV=[(600, 800)], min_resistance_MOhm=100)
biases = st.sampled_from([0, 0.5, 10, 60, 200, 300, 600, 700, 900, 1500, 3000]).flatmap(
    lambda size: st.sampled_from([size, -size])
)
setpoints = st.sampled_from([1, 5, 50, 100, 600, 2000, 5000])


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.r = None

    @initialize(sample=st.sampled_from(["graphene", "gapped"]), staged=st.booleans())
    def switch_on(self, sample, staged):
        self.r = self.stack.enter_context(rig("direct", sample, limits=LIMITS))
        self.r.instrument.raster = replace(self.r.instrument.raster, pixels=16, lines=4)
        self.stm, self.crash_injected = self.r.stm, False
        if staged:
            self.stm.stage()

    def attempt(self, action):
        with suppress(LimitError, STMError):
            action()
            return True
        return False

    @rule(bias=biases, setpoint=setpoints)
    def move_both(self, bias, setpoint):
        if self.attempt(lambda: self.stm.junction.put((bias, setpoint))):
            assert setting(self.r)[:2] == (bias, setpoint)

    @rule(change=st.tuples(st.just("bias"), biases) | st.tuples(st.just("setpoint"), setpoints))
    def move_one(self, change):
        self.attempt(lambda: getattr(self.stm, change[0]).put(change[1]))

    @rule(on=st.booleans())
    def switch_feedback(self, on):
        self.attempt(lambda: self.stm.feedback.put(on))

    @rule()
    def scan(self):
        self.attempt(lambda: self.stm.trigger().wait(WAIT_S))

    @rule(bias=st.sampled_from([-1500, 9000]))
    def pulse(self, bias):
        self.attempt(lambda: self.stm.pulse.put((bias, 0.05)))

    @rule(bias=biases, setpoint=setpoints)
    def stop_a_move(self, bias, setpoint):
        self.attempt(lambda: self.stm.junction.set((bias, setpoint)))
        self.stm.stop()

    @rule(fault=st.sampled_from([*FAULTS, "lost_link"]), step=st.integers(1, 25))
    def fail_in_a_later_ramp(self, fault, step):
        self.crash_injected |= fault == "crash"
        strike = self.r.kill_link if fault == "lost_link" else lambda: self.r.instrument.inject(fault)
        after(self.r, "set_bias", strike, call=step)

    @rule(fallback=st.sampled_from([None, (900, 50), (-300, 100)]))
    def pause_and_resume(self, fallback):
        self.stm.fallback = fallback
        self.stm.pause()
        self.stm.resume()

    @rule()
    def secure(self):
        self.r.restore_link()
        safe, now = self.stm.secure(), self.r.instrument.status()
        if safe.confirmed:
            assert not now.scanning
            assert now.withdrawn or (now.feedback and not now.crashed)
            assert safe.withdrawn == now.withdrawn

    @invariant()
    def nothing_is_harmed(self):
        if self.r:
            assert self.r.instrument.violations == []
            assert self.crash_injected or not self.r.instrument.status().crashed

    def teardown(self):
        with self.stack:
            if self.r:
                self.secure()


TestOperator = Operator.TestCase
TestOperator.settings = settings(max_examples=40, stateful_step_count=15, deadline=None, derandomize=True)
