# The paper reports 71.071% top-1, and 71.070% with --pad-channel (means of five runs).
# Cost: 7.66 GMACs an image, 128 million training images.
extends: paper-recipe.yaml
model: vgg11_bn
