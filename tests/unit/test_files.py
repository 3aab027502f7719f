import errno
import os
import stat
import subprocess
import sys

import pytest

from keras_disent.files import write_atomically, write_json

BLOCKED_WRITER = """
import sys
from pathlib import Path
from keras_disent.files import write_atomically

with write_atomically(Path(sys.argv[1])) as path:
    path.write_text("partial")
    print("writing", flush=True)
    sys.stdin.read()
"""


def test_a_killed_writers_directory_is_removed_and_a_running_writers_is_kept(tmp_path):
    (tmp_path / ".partial-notes").mkdir()
    (tmp_path / ".partial-notes/labels.csv").touch()
    command = [sys.executable, "-c", BLOCKED_WRITER, tmp_path / "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        write_json(tmp_path / "other.json", 1)
        assert [path.read_text() for path in tmp_path.glob(".partial-*/out.csv")] == ["partial"]
        writer.kill()
    write_json(tmp_path / "other.json", 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-notes", "other.json"]


def test_the_temporary_directory_has_default_permissions(tmp_path):
    """On Windows, a file keeps the access list of the directory in which it was created."""
    (tmp_path / "reference").mkdir()
    with write_atomically(tmp_path / "out") as path:
        path.touch()
        assert stat.S_IMODE(path.parent.stat().st_mode) == stat.S_IMODE((tmp_path / "reference").stat().st_mode)


def test_a_full_disk_names_the_destination_and_keeps_the_old_file(tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError) as raised, write_atomically(out) as path:
        path.write_text("partial")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(out))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_input_error_keeps_its_own_file_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.png"), write_atomically(tmp_path / "out.csv"):
        (tmp_path / "missing.png").read_bytes()
