# The paper's study: 40 runs, 5.1 billion training images. Its results are in results/paper.
# `padchannel study paper --dry-run ...` gives the disk and the days that it needs on your machine.
extends: paper-recipe.yaml
models: [resnet18, resnet50, vgg11_bn, vgg16_bn]
variants: [baseline, pad-channel]
seeds: [0, 1, 2, 3, 4]
