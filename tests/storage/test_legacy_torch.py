import os
import pickle

import pytest
import torch
from torch.testing import assert_close

from orchestrator.errors import UserError
from orchestrator.storage.legacy_torch import MAGIC_NUMBER, STORAGE_DTYPES
from orchestrator.storage.weight_files import read_weights


def save_legacy(path, content, protocol=2):
    torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pytorch_model.bin"


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views_shared_storages_and_every_dtype_are_restored(path, protocol):
    matrix = torch.arange(24.0).view(4, 6)
    expected = torch.nn.BatchNorm1d(3).state_dict()  # an OrderedDict with `_metadata`, and a scalar
    expected.update({name: torch.arange(5).to(dtype) for name, dtype in STORAGE_DTYPES.items()})
    expected.update(matrix=matrix, tied=matrix, transposed=matrix.T, block=matrix[1:3, 2::2])
    expected.update(parameter=torch.nn.Parameter(torch.ones(2)), empty=torch.zeros(0, 3))
    actual = read_weights([save_legacy(path, expected, protocol)])
    assert_close(actual, dict(expected), rtol=0, atol=0)
    assert actual["tied"].data_ptr() == actual["matrix"].data_ptr() == actual["transposed"].data_ptr()


def test_a_gpu_tensor_pickled_by_python_2_with_a_storage_view_is_restored(path):
    def encode(text):
        return pickle.SHORT_BINSTRING + bytes([len(text)]) + text

    # Storage "7" has five floats. The view starts at its second, and the tensor at the view's second.
    view = b"(" + encode(b"8") + b"K\x01K\x04t"
    storage = b"(" + encode(b"storage") + b"ctorch\nFloatStorage\n" + encode(b"7") + encode(b"cuda:1")
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x05" + view + b"tQK\x01(K\x03t(K\x01ttR"
    header = b"".join(pickle.dumps(value, 2) for value in (MAGIC_NUMBER, 1001, {}))
    data = pickle.dumps(["7"], 2) + (5).to_bytes(8, "little") + torch.arange(5.0).numpy().tobytes()
    path.write_bytes(header + b"\x80\x02}" + encode(b"bias") + tensor + b"s." + data)
    assert read_weights([path])["bias"].tolist() == [2, 3, 4]


class CreatesDirectory:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("pickle_index", range(5))
def test_code_in_any_of_the_five_pickles_is_rejected_and_not_run(path, tmp_path, pickle_index):
    values = [MAGIC_NUMBER, 1001, {}, {}, []]
    values[pickle_index] = CreatesDirectory(tmp_path / "executed")
    path.write_bytes(b"".join(pickle.dumps(value, 2) for value in values))
    with pytest.raises(UserError, match="mkdir, which is not part of a tensor"):
        read_weights([path])
    assert not (tmp_path / "executed").exists()


def test_a_file_truncated_at_any_byte_is_rejected(path):
    content = save_legacy(path, {"a": torch.ones(3), "b": torch.ones(2)}).read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match="cannot use the weights"):
            read_weights([path])


def test_a_tensor_that_reaches_beyond_its_storage_is_rejected(path):
    content = save_legacy(path, {"a": torch.ones(3)}).read_bytes()
    path.write_bytes(content.replace(b"K\x03\x85", b"K\x09\x85"))  # the size (3,) becomes (9,)
    with pytest.raises(UserError, match="out of bounds"):
        read_weights([path])


@pytest.mark.parametrize("content", [torch.ones(2), {"model": {"a": torch.ones(2)}}, {"step": 3}])
def test_anything_but_a_dict_of_tensors_is_rejected(path, content):
    with pytest.raises(UserError, match="not a dict of tensors"):
        read_weights([save_legacy(path, content)])
