# A real study that two cores can finish, on 10,000 Fashion-MNIST training images.
# scripts/fashion_mnist.py writes those.
extends: demo.yaml
seeds: [0, 1, 2, 3, 4]
epochs: 3
lr_step_size: 2
