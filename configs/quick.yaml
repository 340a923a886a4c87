# The paper's comparison in under a day on an RTX 4090: 40 runs on 100 classes, at half the side.
# That cost is an estimate, from a model of the step's arithmetic and memory traffic and not from a
# measurement: about 18 hours untuned. `padchannel study quick --dry-run` times it on your machine.
# We have not run it, and its accuracies are not comparable with the paper's.
extends: paper.yaml
classes: 100
train_crop_size: 112
val_resize_size: 128
val_crop_size: 112
epochs: 30
lr_step_size: 10
lr: 0.0125  # the higher of the two rates in doubt, as the schedule is short
