from .base import Disentangler as Disentangler
from .feature_model import FeatureModel as FeatureModel
from .feature_model import FeatureSettings as FeatureSettings
from .registry import METHODS as METHODS
