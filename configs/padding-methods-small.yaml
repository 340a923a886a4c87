# padding-methods in miniature, on Fashion-MNIST: an eighth of the side and a tenth of the epochs.
# Needs --plugin configs/small_cnn.py. Cost: 105 runs, about an hour of one core with the probes.
# This design was fixed before any accuracy was seen. Its main comparison is pad-channel against the
# baseline in best top-1, and all three probes are reported. The results are in results/fashion-mnist.
extends: padding-methods.yaml
models: [small_cnn]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
epochs: 10
lr_step_size: 3
lr: 0.05
train_crop_size: 28
val_resize_size: 32
val_crop_size: 28
