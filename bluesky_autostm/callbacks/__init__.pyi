from .atoms import AtomsCallback as AtomsCallback
from .live import LiveView as LiveView
from .notify import Notifier as Notifier
from .progress import ProgressCallback as ProgressCallback
from .quality import QualityCallback as QualityCallback
from .quality import ScoredFrame as ScoredFrame
