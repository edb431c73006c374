# The paper's baseline.
model: {family: transformer, layers: 6, norm: post, activation: relu}
