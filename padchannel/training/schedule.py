"""The learning rate, as a function of the epoch alone."""

import math

from padchannel.config import Recipe


def learning_rate(recipe: Recipe, epoch: int) -> float:
    warmup = recipe.lr_warmup_epochs
    if epoch < warmup:
        ramp = epoch / warmup if recipe.lr_warmup_method == "linear" else 0.0
        return recipe.lr * (recipe.lr_warmup_decay + (1 - recipe.lr_warmup_decay) * ramp)

    elapsed = epoch - warmup
    match recipe.lr_scheduler:
        case "steplr":
            return recipe.lr * recipe.lr_gamma ** (elapsed // recipe.lr_step_size)
        case "exponentiallr":
            return recipe.lr * recipe.lr_gamma**elapsed
        case "cosineannealinglr":
            height = (1 + math.cos(math.pi * elapsed / (recipe.epochs - warmup))) / 2
            return recipe.lr_min + (recipe.lr - recipe.lr_min) * height
