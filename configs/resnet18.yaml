# The paper reports 70.301% top-1, and 70.321% with --pad-channel (means of five runs).
# Cost: 1.83 GMACs an image, 128 million training images.
extends: paper-recipe.yaml
model: resnet18
