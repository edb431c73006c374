import os
import stat

import pytest

from orchestrator.cli.translate_file import _output
from orchestrator.files import atomically, write_text


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    write_text(path := tmp_path / "output.de", "alt")
    assert get_mode(path) == 0o644
    path.chmod(mode)
    write_text(path, "neu")
    assert (path.read_text(), get_mode(path)) == ("neu", mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "output.de").touch()
    os.chown(path, 1234, 5678)
    write_text(path, "neu")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_files_of_a_replaced_directory_keep_their_modes(tmp_path):
    (directory := tmp_path / "model").mkdir()
    (directory / "private").touch(0o600)
    with atomically(directory) as temporary:
        temporary.mkdir()
        (temporary / "private").write_text("neu")
        (temporary / "added").touch(0o600)
    assert {file.name: get_mode(file) for file in directory.iterdir()} == {"private": 0o600, "added": 0o644}


def test_a_private_translation_is_private_while_it_is_written(tmp_path):
    (path := tmp_path / "output.de").touch(0o600)
    with _output(path, tmp_path) as (_, stream):
        stream.write("Geheim.\n")
        assert sorted(map(get_mode, tmp_path.iterdir())) == [0o600, 0o600, 0o700]
    assert (path.read_text(), get_mode(path)) == ("Geheim.\n", 0o600)
