from .formats import FORMATS as FORMATS
from .predictor import load_predictor as load_predictor
from .saving import save as save
