# The paper's study at the rate in the author's published commands, ten times the paper's text.
extends: paper.yaml
lr: 0.0125
