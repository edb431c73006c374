description: LM4MT-base on WMT14 English-German
extends: [presets/wmt14-en-de, presets/base, presets/lm4mt]
