from .ioc import SimulatedIOC as SimulatedIOC
from .ioc import make_instrument as make_instrument
from .ioc import simulated_ioc as simulated_ioc
