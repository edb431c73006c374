description: opus-mt-de-en fine-tuned with mixing from GCA, as published
extends: mixing/original
model.mixing.init: gca
