"""A family that needs more GPU memory than raymt estimates for it."""

import torch

from models.transformer import Transformer


class Oversized(Transformer):
    def __init__(self, settings, symbols):
        super().__init__(settings, symbols)
        self.gpu_fraction = settings.options["gpu_fraction"]

    def after_update(self):
        if self.device.type == "cuda":
            size = int(self.gpu_fraction * torch.cuda.get_device_properties(self.device).total_memory)
            torch.empty(size, dtype=torch.uint8, device=self.device)
