# What `padchannel demo` runs, on the 2,000 Fashion-MNIST images that the package ships.
# Each run passes 65% top-1, and all six take a few minutes on two cores.
models: [resnet18]
variants: [baseline, pad-channel]
seeds: [0, 1, 2]
epochs: 2
batch_size: 64
lr: 0.02
lr_step_size: 1
train_crop_size: 32
train_crop_scale: [1.0, 1.0]
val_resize_size: 32
val_crop_size: 32
