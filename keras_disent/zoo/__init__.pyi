from .adding import add as add
from .loading import load as load
from .publishing import publish as publish
from .publishing import publish_all as publish_all
from .records import Record as Record
from .records import find as find
from .records import list as list
