# Every way to treat the border, on ResNet18 with the paper's recipe: PadChannel against the
# rivals that the paper names but did not run. See docs/variants.md.
# Cost: 35 runs of 100 epochs on ImageNet. We have not run it, so there is no expected result.
extends: paper-recipe.yaml
models: [resnet18]
variants: [baseline, pad-channel, pad-channel-all, reflect, replicate, partial-conv, coord-conv]
seeds: [0, 1, 2, 3, 4]
