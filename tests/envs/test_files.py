"""Paths, and compressed files."""

import bz2
import gzip
import io
import lzma
import tarfile

import numpy as np
import pytest

import jaxssp
from jaxssp import envs

PACKERS = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}
CHAIN = "@type: DTMC\n@nr_states\n2\n@model\nstate 0 init\naction 0\n0 : 0.75\n1 : 0.25\n"
FILES = {
    "a.drn": (CHAIN + "state 1 end\naction 0\n1 : 1\n", {"goal": "end", "cost": 1}, 4),
    "a.csv": ("\ufeffstate,action,next_state,probability,cost\r\n0,a,goal,1,7\r\n", {}, 7),
    "a.tsv": ("state\taction\tnext_state\tprobability\tcost\n0\ta\tgoal\t1\t7\n", {}, 7),
    "a.map": ("S5G\n", {"slip": 0}, 6),
    "a.racetrack": ("errorProbability 0.2\n---\nsf\n", {}, 1.25),
    "A.TRACK": ("2\n1\nSG\n", {"error_probability": 0.5}, 2),
}


def value(env):
    return jaxssp.solve(env).initial_value


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("name", FILES)
def test_every_text_format_may_be_compressed(tmp_path, name, ending):
    text, options, expected = FILES[name]
    path = tmp_path / (name + (ending.upper() if name.isupper() else ending))
    path.write_bytes(PACKERS[ending](text.encode()))
    assert value(envs.make(str(path), **options)) == pytest.approx(expected)


@pytest.mark.parametrize("ending", PACKERS)
def test_damage_and_size_are_found_before_any_line_is_blamed(tmp_path, ending):
    path, text = tmp_path / f"a.map{ending}", b"S" + b"123456789" * 20 + b"G"
    packed = PACKERS[ending](text)
    middle = len(packed) // 2
    flipped = packed[:middle] + bytes([packed[middle] ^ 85]) + packed[middle + 1 :]
    for content in packed[:-5], flipped, text:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"damaged, or not a {ending} file"):
            envs.load(path)
    path.write_bytes(PACKERS[ending](b"?" * 2**20) * 9)
    with pytest.raises(ValueError, match="unpacks to more than the limit of 8,388,608 bytes"):
        envs.load(path)
    with pytest.raises(FileNotFoundError):
        envs.load(tmp_path / f"b.map{ending}")


def tar_of(files, form=tarfile.PAX_FORMAT, headers=()):
    """A tar archive of texts by name. A text of None makes a folder."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=form) as archive:
        for name, text in files.items():
            member, data = tarfile.TarInfo(name), (text or "").encode()
            member.type = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
            member.size, member.pax_headers = len(data), dict(headers)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("name", FILES)
def test_a_compressed_tar_archive_of_one_file_is_that_file(tmp_path, name, ending):
    text, options, expected = FILES[name]
    path = tmp_path / (name + ending)
    for tar in (
        tar_of({"model.drn": text}),
        tar_of({"model": text}, headers={"mtime": "1.5"}),
        tar_of({"in": None, "in/._a": "\0\5", "in/" + "a" * 200: text}, tarfile.GNU_FORMAT),
    ):
        path.write_bytes(PACKERS[ending](tar))
        assert value(envs.load(path, **options)) == pytest.approx(expected)
    assert list(tmp_path.iterdir()) == [path]


def test_a_text_is_not_taken_for_a_tar_archive(tmp_path):
    path, start = tmp_path / "a.csv.gz", "state,action,next_state,probability,cost\n0,"
    path.write_bytes(gzip.compress(f"{start:m<257}ustar  d,goal,1,7\n".encode()))
    assert value(envs.load(path)) == 7


SPARSE = {"GNU.sparse.map": "0,3", "GNU.sparse.size": str(2**40)}


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: tar_of({"a": "S5G", "b": "S7G"}), "tar archive of several files: unpack it"),
        (lambda: tar_of({"in": None}), "tar archive of no file"),
        (lambda: tar_of({"a": "S" + "1" * 2000 + "G"})[:1024], "tar archive is damaged"),
        (lambda: b"b" + tar_of({"a": "S5G"})[1:], "tar archive is damaged"),
        (lambda: tar_of({"a": "?" * 9 * 2**20}), "more than the limit of 8,388,608 bytes"),
        (lambda: tar_of({"a": "S5G"}, headers=SPARSE), "more than the limit of 8,388,608 bytes"),
    ],
)
def test_any_other_tar_archive_is_refused(tmp_path, make, message):
    (tmp_path / "a.map.gz").write_bytes(gzip.compress(make()))
    with pytest.raises(ValueError, match=message):
        envs.load(tmp_path / "a.map.gz")


@pytest.mark.parametrize("ending", PACKERS)
def test_plain_text_under_a_compressed_name_is_told_to_drop_the_ending(tmp_path, ending):
    text, options, _ = FILES["a.drn"]
    (tmp_path / f"a.drn{ending}").write_text(text)
    with pytest.raises(ValueError, match=f"plain text, drop the {ending} from its name"):
        envs.load(tmp_path / f"a.drn{ending}", **options)


@pytest.mark.parametrize(
    "name, message", [("a.gz", "must end in"), ("a.csv.zip", ".gz or"), ("a.npz.gz", "unpack it")]
)
def test_other_endings_are_refused(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        envs.load(tmp_path / name)


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez(tmp_path / "a.npz", transitions=[[[0.5, 0.5]]], costs=1, initial=0)
    assert value(envs.load("~/a.npz")) == value(envs.make("~/a.npz")) == 2
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.map").write_text("S5G")
    assert value(envs.load("~draft.map", slip=0)) == 6
