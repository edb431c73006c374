description: LM4MT-big on WMT14 English-German
extends: [lm4mt/base, presets/big]
model.dropout: 0.3
