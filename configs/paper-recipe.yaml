# The paper's recipe, which the model and study files extend.
# Augmentation is the reference script's default.
epochs: 100
batch_size: 32
opt: sgd
momentum: 0.9
weight_decay: 1e-4
lr: 0.00125
lr_scheduler: steplr
lr_step_size: 30
lr_gamma: 0.1
amp: false  # fp32 with TF32 convolutions, PyTorch's default
