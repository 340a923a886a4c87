"""A fork server that imports this gives its children the tests' models."""

import torch
import torchvision

from tests.helpers import SMALL_MODELS

torchvision.models._api.BUILTIN_MODELS.update(SMALL_MODELS)
torch.set_num_threads(2)
