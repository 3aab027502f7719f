from .label_free import evidence as evidence
from .probes import probe as probe
from .probes import probe_codes as probe_codes
from .swaps import swap_scores as swap_scores
