# The paper reports 74.218% top-1, and 74.240% with --pad-channel (means of five runs).
# Cost: 15.55 GMACs an image, 128 million training images.
extends: paper-recipe.yaml
model: vgg16_bn
