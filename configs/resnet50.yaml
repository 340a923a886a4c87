# The paper reports 76.432% top-1, and 76.640% with --pad-channel (means of five runs).
# Cost: 4.13 GMACs an image, 128 million training images.
extends: paper-recipe.yaml
model: resnet50
