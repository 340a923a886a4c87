# Which learning rate is the paper's? The one at which ResNet18 comes near the published 70.301%.
# Cost: two runs of 100 epochs on ImageNet, of the cheapest of the four models.
extends: paper-recipe.yaml
models: [resnet18]
variants: [baseline]
seeds: [0]
sweep:
  lr: [0.00125, 0.0125]
