from .consumers.base import Consumer as Consumer
from .consumers.base import Reduction as Reduction
from .core.errors import JobError as JobError
from .core.errors import SourceError as SourceError
from .core.errors import TilestreamError as TilestreamError
from .core.meta import Meta as Meta
from .core.tile import Tile as Tile
