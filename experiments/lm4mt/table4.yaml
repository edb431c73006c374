description: Both families on six WMT directions, base and big
extends: lm4mt/base
sweep:
  arms:
    transformer-base-en-ro: {extends: [presets/wmt16-en-ro, presets/transformer], data.directions: en-ro}
    lm4mt-base-en-ro: {extends: [presets/wmt16-en-ro], data.directions: en-ro}
    transformer-base-ro-en: {extends: [presets/wmt16-en-ro, presets/transformer], data.directions: ro-en}
    lm4mt-base-ro-en: {extends: [presets/wmt16-en-ro], data.directions: ro-en}
    transformer-base-en-de: {extends: [presets/wmt14-en-de, presets/transformer], data.directions: en-de}
    lm4mt-base-en-de: {extends: [presets/wmt14-en-de], data.directions: en-de}
    transformer-base-de-en: {extends: [presets/wmt14-en-de, presets/transformer], data.directions: de-en}
    lm4mt-base-de-en: {extends: [presets/wmt14-en-de], data.directions: de-en}
    transformer-base-en-fr: {extends: [presets/wmt14-en-fr, presets/transformer], data.directions: en-fr}
    lm4mt-base-en-fr: {extends: [presets/wmt14-en-fr], data.directions: en-fr}
    transformer-base-fr-en: {extends: [presets/wmt14-en-fr, presets/transformer], data.directions: fr-en}
    lm4mt-base-fr-en: {extends: [presets/wmt14-en-fr], data.directions: fr-en}
    transformer-big-en-de: {extends: [presets/wmt14-en-de, presets/big, presets/transformer], data.directions: en-de, model.dropout: 0.3}
    lm4mt-big-en-de: {extends: [presets/wmt14-en-de, presets/big], data.directions: en-de, model.dropout: 0.3}
    transformer-big-de-en: {extends: [presets/wmt14-en-de, presets/big, presets/transformer], data.directions: de-en, model.dropout: 0.3}
    lm4mt-big-de-en: {extends: [presets/wmt14-en-de, presets/big], data.directions: de-en, model.dropout: 0.3}
    transformer-big-en-fr: {extends: [presets/wmt14-en-fr, presets/big, presets/transformer], data.directions: en-fr}
    lm4mt-big-en-fr: {extends: [presets/wmt14-en-fr, presets/big], data.directions: en-fr}
    transformer-big-fr-en: {extends: [presets/wmt14-en-fr, presets/big, presets/transformer], data.directions: fr-en}
    lm4mt-big-fr-en: {extends: [presets/wmt14-en-fr, presets/big], data.directions: fr-en}
