import errno
import os
import stat
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr

import bayesmean as bm
from bayesmean.storage import netcdf

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="gives files away")

FULL_DISK = """
import gc, resource, sys
import bayesmean as bm

fit = bm.load(sys.argv[1])
for room in (0, 1000, 20_000, 60_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        fit.save(sys.argv[1])
    except OSError as error:
        print(error.errno)
    gc.collect()
"""


@pytest.fixture(scope="module")
def fit(released):
    return released("zoned-dates")


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def with_another_lam(fit):
    return bm.Fit._of(replace(fit._record, parts=replace(fit._record.parts, lam=1.0)))


def test_the_file_is_ordinary_netcdf(fit, path):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == 2
        np.testing.assert_array_equal(tree["hyperparameters/values"], fit._record.solution.theta)


def test_reading_gives_the_version_and_what_was_written(path):
    netcdf.write(path, {"a": [1, None]}, {"/b/c": np.arange(3.0)})
    np.testing.assert_equal(
        netcdf.read(path), (netcdf.FORMAT_VERSION, {"a": [1, None]}, {"/b/c": np.arange(3.0)})
    )


def test_any_flipped_bit_or_lost_tail_is_noticed(path):
    whole = path.read_bytes()
    for at in [*range(0, len(whole), 997), len(whole) - 70, len(whole) - 1]:
        for broken in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(broken)
            with pytest.raises(ValueError, match=r"fit\.nc' is (damaged|.* cut short)"):
                bm.load(path)


def test_other_files_are_refused(path):
    xr.Dataset({"y": ("t", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not a file from fit\.save"):
        bm.load(path)


def test_newer_files_are_refused(fit, path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(netcdf, "FORMAT_VERSION", 3)
        fit.save(path)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        bm.load(path)
    netcdf.write(path, {"wavelets": {}}, {})
    with pytest.raises(ValueError, match=r"'readings'.*Upgrade"):
        bm.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(fit, path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        with_another_lam(fit).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


@posix
def test_a_disk_that_fills_up_raises_an_error_and_python_lives_on(path):
    before = path.read_bytes()
    ran = subprocess.run([sys.executable, "-c", FULL_DISK, path], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, ran.stdout.split()) == (0, "", [str(errno.EFBIG)] * 4)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_the_file_is_made_in_the_folder_whose_access_it_should_inherit(fit, path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda _: seen.extend(map(os.path.isfile, path.parent.iterdir()))
    )
    fit.save(path)
    assert seen == [True, True]


def test_bad_destinations_are_named(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        fit.save(tmp_path / "absent" / "fit.nc")
    with pytest.raises(FileExistsError, match="is not a file"):
        fit.save(tmp_path)


@posix
def test_permissions_follow_the_umask_or_the_replaced_file(fit, path):
    (usual := path.with_name("usual")).touch()
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    fit.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@root
def test_a_replaced_file_keeps_its_owner_and_group_and_gets_a_new_date(fit, path):
    os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    path.chmod(0o640)
    fit.save(path)
    found = path.stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (1234, 5678, 0o640)
    assert found.st_mtime > 0


@root
def test_a_group_that_cannot_be_kept_does_not_hand_its_rights_to_another(fit, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(path, -1, 5678)
    path.chmod(0o664)
    monkeypatch.setattr(os, "chown", refuse)
    fit.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@posix
def test_a_link_stays_a_link(fit, path):
    (link := path.with_name("latest.nc")).symlink_to(path)
    with_another_lam(fit).save(link)
    assert (link.is_symlink(), bm.load(path).lam) == (True, 1.0)


def test_what_cannot_be_stored_is_refused(fit, path):
    @dataclass(frozen=True)
    class Homemade(bm.effects.Matern):
        pass

    with pytest.raises(ValueError, match="Save the two apart"):
        bm.Fit._of(fit._record.answered_by(object())).save(path)
    homemade = bm.fit(np.random.default_rng(0).random((6, 5)), t=range(5), curve_effect=Homemade())
    with pytest.raises(TypeError, match=r"holds a Homemade.*pickle"):
        homemade.save(path)
