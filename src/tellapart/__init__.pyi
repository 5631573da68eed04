from .api.dominant import dominant as dominant
from .api.separate import separate as separate
from .errors import InputError as InputError
from .errors import TellapartError as TellapartError
from .errors import UsageError as UsageError
from .records import Audio as Audio
from .records import Diarization as Diarization
from .records import Turn as Turn
