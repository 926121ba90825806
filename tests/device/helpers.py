import itertools
import time

WAIT_S = 60


def setting(r):
    """The truth about (bias_mV, setpoint_pA, feedback), to float32's precision."""
    now = r.instrument.status()
    return float(f"{now.bias_mV:.5g}"), float(f"{now.setpoint_pA:.5g}"), now.feedback


def after(r, method, action, *, when=None, call=1):
    """Run `action` once, right after the nth call of a back end's method, or the first that `when` picks."""
    backend, calls = r.stm.backend, itertools.count(1)
    original = getattr(backend, method)

    def hooked(*args):
        result = original(*args)
        if when(*args) if when else next(calls) == call:
            setattr(backend, method, original)
            action()
        return result

    setattr(backend, method, hooked)


def record_path(r):
    """Return a list that gains the true setting after each write."""
    path, backend = [setting(r)], r.stm.backend

    def recording(original):
        return lambda value: (original(value), path.append(setting(r)))

    for method in ("set_bias", "set_setpoint", "set_feedback"):
        setattr(backend, method, recording(getattr(backend, method)))
    return path


def eventually(condition):
    deadline = time.monotonic() + WAIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def events(RE, plan):
    found = []
    RE(plan, {"event": lambda name, doc: found.append(doc["data"])})
    return found
