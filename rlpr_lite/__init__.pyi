from .commands.ask import Reply as Reply
from .commands.ask import ask as ask
from .commands.check import check as check
from .commands.check import plan as plan
from .commands.data import data as data
from .commands.eval import eval as eval
from .commands.export import export as export
from .commands.report import report as report
from .commands.report.notebook import NotebookProgress as NotebookProgress
from .commands.score import Scorer as Scorer
from .commands.score import score as score
from .commands.train import Run as Run
from .commands.train import train as train
from .errors import UserError as UserError
from .evaluation.compare import compare as compare
from .records import Problem as Problem
from .records import Rollout as Rollout
from .runs.metrics import StepReport as StepReport

__version__: str
