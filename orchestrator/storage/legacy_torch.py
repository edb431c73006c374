"""Reading a state dict in the non-zip format of torch before 1.6, without running pickled code.

The file holds five pickles: a magic number, a version, system information, the state dict, and the keys of
its storages. Each storage follows, as an 8-byte element count and its little-endian data. `torch.load` reads
this format only with `weights_only=False`, which lets the file call any function.
"""

import pickle
from collections import OrderedDict
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _StorageReference(NamedTuple):
    key: str
    offset: int  # in elements; torch before 0.4 had views of storages


class _TensorLayout(NamedTuple):
    storage: _StorageReference
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _LayoutUnpickler(pickle.Unpickler):
    """Imports nothing: each accepted global stands for a dtype, a dict or a function that builds a tuple."""

    def __init__(self, stream: BufferedReader) -> None:
        super().__init__(stream, encoding="utf-8")  # of Python 2's strings
        self.dtypes: dict[str, torch.dtype] = {}  # by storage key

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes of what it is given, so each function is a new object.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _TensorLayout(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda layout, *_: layout
            case "torch", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not part of a tensor")

    def persistent_load(self, persistent_id: Any) -> _StorageReference:
        _, dtype, key, _device, _element_count, view = persistent_id
        self.dtypes[key] = dtype
        return _StorageReference(key, view[1] if view else 0)


def load_legacy_state_dict(path: Path) -> dict[str, Tensor]:
    """Tensors that shared a storage share it again. Raises `UnpicklingError` for any other content."""
    with path.open("rb") as stream:
        try:
            return _read_state_dict(stream, path.stat().st_size)
        except (AttributeError, LookupError, TypeError, OverflowError, MemoryError) as error:
            raise pickle.UnpicklingError(f"it is not a dict of tensors ({error!r})") from None


def _read_state_dict(stream: BufferedReader, file_size: int) -> dict[str, Tensor]:
    if _LayoutUnpickler(stream).load() != MAGIC_NUMBER:
        raise pickle.UnpicklingError("torch.save did not write it")
    for _ in ("version", "system information"):
        _LayoutUnpickler(stream).load()
    layouts = (unpickler := _LayoutUnpickler(stream)).load()
    storages = {}
    for key in _LayoutUnpickler(stream).load():
        dtype = unpickler.dtypes[key]
        byte_count = int.from_bytes(stream.read(8), "little") * dtype.itemsize
        if stream.tell() + byte_count > file_size:
            raise pickle.UnpicklingError("it is truncated")
        storages[key] = torch.empty(byte_count // dtype.itemsize, dtype=dtype)
        stream.readinto(storages[key].view(torch.uint8).numpy())
    # `as_strided` rejects a layout that reaches beyond its storage.
    return {
        name: storages[layout.storage.key].as_strided(
            layout.size, layout.stride, layout.storage.offset + layout.offset
        )
        for name, layout in layouts.items()
    }
